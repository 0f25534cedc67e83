"""Before the server starts, make the logins of jobs and of serving match their Secrets."""

import os

from mlflow.server.auth.config import read_auth_config
from mlflow.server.auth.sqlalchemy_store import SqlAlchemyStore

store = SqlAlchemyStore()
store.init_db(read_auth_config().database_uri)

for role in ("JOB", "SERVING"):
    name, password = os.environ[f"{role}_USERNAME"], os.environ[f"{role}_PASSWORD"]
    if store.has_user(name):
        store.update_user(name, password)
    else:
        store.create_user(name, password)

# Else a job could not log to an experiment, or add a version to a model, that a person had created.
for kind in ("experiment", "registered_model"):
    store.grant_user_permission(os.environ["JOB_USERNAME"], kind, "*", "EDIT")
