# A small head and spot GPU workers on Google Cloud. See docs/clusters.md.
cluster_name: pointsea
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: REPLACE_PROJECT
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver and no trials
    node_config:
      machineType: n2-standard-4
      # Not the default network, whose firewall opens SSH to the world.
      networkInterfaces: &network
        - subnetwork: projects/REPLACE_PROJECT/regions/us-central1/subnetworks/pointsea
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            sourceImage: REPLACE_IMAGE # Ubuntu, with NVIDIA's driver 580 or later, tmux and Python 3.14 with venv
  gpu:
    min_workers: 1 # so that `doctor` has a node to check
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      machineType: g2-standard-4 # has one L4
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}
      serviceAccounts: # give this account roles/storage.objectAdmin on the sweep's bucket, and nothing else
        - email: pointsea-worker@REPLACE_PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]
      networkInterfaces: *network
      disks: *disks

# Paths on the right are on your machine, from where `ray up` runs: the root of this checkout.
file_mounts:
  ~/pointsea: .
  # ~/data/modelnet10: ~/datasets/modelnet10_ply_hdf5_2048
rsync_exclude: [.git, .venv, build, runs, __pycache__, "*.egg-info", ".*_cache"]
rsync_filter: []

# Every command is written out: Ray's defaults would open its dashboard to the network and install a nightly build.
initialization_commands: []
setup_commands:
  - bash ~/pointsea/clusters/install.sh google-api-python-client cryptography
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
