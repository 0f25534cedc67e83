# Ray on GPU VMs in AWS, for `ray up`. Replace REGISTRY and AMI first: see docs/deployment.md.
cluster_name: nli-dist
auth_mode: token
max_workers: 6
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/nli-dist:0.1.0-cuda
  container_name: nli-dist
  run_options: ["--ulimit nofile=65536:65536", "--shm-size=8g"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: AMI
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  cpu:
    min_workers: 1
    max_workers: 2
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: AMI
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_run_options: ["--gpus all"]
    node_config:
      InstanceType: g5.2xlarge
      ImageId: AMI
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]

# MLflow's address and login, and the S3 login. Jobs inherit them from Ray's daemons.
file_mounts:
  ~/job.env: ~/.config/nli-dist/job.env

# Ray's defaults would install packages that the image already has.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    set -a; . ~/job.env; set +a;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --object-store-memory=2000000000
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    set -a; . ~/job.env; set +a;
    ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=4000000000
