# A small head and spot GPU workers on AWS. Create the stack in aws-access.yaml first. See docs/clusters.md.
cluster_name: pointsea
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # terminate: a stopped node's disk is still billed
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver and no trials
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image REPLACE_IMAGE_ID # Ubuntu, with NVIDIA's driver 580 or later, tmux and Python 3.14 with venv
      SecurityGroupIds: &groups [REPLACE_SECURITY_GROUP_ID]
      IamInstanceProfile: {Name: pointsea-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 1 # so that `doctor` has a node to check
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: pointsea-worker} # by default workers have no role, and could not save checkpoints
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

# Paths on the right are on your machine, from where `ray up` runs: the root of this checkout.
file_mounts:
  ~/pointsea: .
  # ~/data/modelnet10: ~/datasets/modelnet10_ply_hdf5_2048
rsync_exclude: [.git, .venv, build, runs, __pycache__, "*.egg-info", ".*_cache"]
rsync_filter: []

# Every command is written out: Ray's defaults would open its dashboard to the network and install a nightly build.
initialization_commands: []
setup_commands:
  - bash ~/pointsea/clusters/install.sh boto3
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
