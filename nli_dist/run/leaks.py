"""What a run's validation and test sets share with its training rows. A score on rows that were trained on flatters."""

from collections.abc import Iterator

from nli_dist.data.overlap import Overlap
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache
from nli_dist.plurals import counted
from nli_dist.run.sets import RunSets

_WORTH_A_NOTICE = 0.25
"""Generic sentences recur in any corpus, so shared texts are mentioned only from this share of the rows."""


def check_validation_is_new(sets: RunSets, cache: Cache) -> None:
    """Refuse a validation file of which the model would have seen much, since it would choose by memory."""
    if sets.hold_out is None and (overlap := Overlap.cached(sets.validation, sets.train.sets, cache)).is_too_much:
        raise InputError(
            f"{overlap.pairs:,} of the {counted(overlap.rows, 'row')} of data.validation are training rows too, so its "
            "scores would flatter the model. Leave data.validation out to get a hold-out, or remove those rows from "
            "the training set with `nli-dist curate TRAIN --against VALIDATION`."
        )


def leak_notices(sets: RunSets, cache: Cache) -> Iterator[str]:
    """A sentence for each set that shares rows with the training sets, and for texts that the validation set shares."""
    scored = {"The validation set": sets.validation} | {f"The test set {name}": own for name, own in sets.tests.items()}
    for name, rows in scored.items():
        overlap = Overlap.cached(rows, sets.train.sets, cache)
        if overlap.pairs:
            yield (
                f"{name} has {counted(overlap.pairs, 'row')} (of {overlap.rows:,}) that the model also trains on. "
                "`nli-dist curate TRAIN --against SET` gives a training file without them."
            )
        texts = {"premise": ("premises", overlap.premises), "hypothesis": ("hypotheses", overlap.hypotheses)}
        for text, (plural, shared) in texts.items() if rows is sets.validation else ():
            if shared >= _WORTH_A_NOTICE * overlap.rows:
                why = " The hold-out could not keep both texts apart." if sets.hold_out else ""
                yield (
                    f"{shared / overlap.rows:.0%} of the validation rows have a {text} that is in the training rows "
                    f"too, so their scores may not hold for new {plural}.{why}"
                )
