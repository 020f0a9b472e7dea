# Your own machines. Each needs SSH with one key, rsync, tmux and Python 3.14. See docs/clusters.md.
# Those with a GPU need NVIDIA's driver 580 or later.
cluster_name: pointsea
auth_mode: token
provider:
  type: local
  head_ip: REPLACE_HEAD_IP
  worker_ips: [REPLACE_WORKER_IP]
auth:
  ssh_user: REPLACE_USER
  ssh_private_key: REPLACE_KEY_FILE # it is copied to the head, so make one for this cluster alone

# Paths on the right are on your machine, from where `ray up` runs: the root of this checkout.
file_mounts:
  ~/pointsea: .
  # ~/data/modelnet10: ~/datasets/modelnet10_ply_hdf5_2048
rsync_exclude: [.git, .venv, build, runs, __pycache__, "*.egg-info", ".*_cache"]
rsync_filter: []

# Every command is written out: Ray's defaults would open its dashboard to the network and install a nightly build.
initialization_commands: []
setup_commands:
  - bash ~/pointsea/clusters/install.sh
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  # Ray's default autoscaler never starts the workers of this provider.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
