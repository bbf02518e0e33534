# A Ray cluster on AWS for sweepyard: a small head, and spot GPU workers that come and go with the trials.
# Replace each CHANGE-ME, and follow docs/cluster.md. It is checked against Ray's schema, but has not been launched.
cluster_name: sweepyard
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver and MLflow, and no trial.
    node_config:
      InstanceType: m6i.xlarge
      <<: &machine
        ImageId: ami-CHANGE-ME  # Ubuntu 24.04 with NVIDIA's driver, such as the Deep Learning Base AMI
        # Your own group: all traffic from itself, and SSH from your address. One that Ray makes opens SSH to the world.
        SecurityGroupIds: [sg-CHANGE-ME]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, Encrypted: true}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *machine

file_mounts:
  ~/sweepyard: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/.uv", "**/sweeps"]
rsync_filter: [.gitignore]

setup_commands:
  - chmod 600 ~/.ray/auth_token
  - sudo apt-get update && sudo apt-get install -y nfs-common python3-venv
  # The data and the home of sweeps are on EFS. Its mount targets must admit port 2049 from the group above.
  - sudo mkdir -p /shared && (mountpoint -q /shared || sudo mount -t nfs4 -o nfsvers=4.1,hard fs-CHANGE-ME.efs.us-east-1.amazonaws.com:/ /shared)
  - sudo mkdir -p /shared/sweeps /shared/data && sudo chown ubuntu /shared/sweeps /shared/data
  # Ubuntu's own Python only installs uv, which gets Python 3.14.
  - python3 ~/sweepyard/scripts/install_uv.py ~/uv && ~/uv/bin/uv venv --allow-existing --python 3.14 ~/venv
  - >-
    ~/uv/bin/uv pip install --python ~/venv --compile-bytecode
    --constraint ~/sweepyard/constraints.txt "$HOME/sweepyard[cluster]" boto3
  - |
    cat > ~/.sweepyard-env <<'END'
    export PATH=~/venv/bin:$PATH SWEEPYARD_HOME=/shared/sweeps MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
    END
  - grep -q sweepyard-env ~/.bashrc || sed -i '1i . ~/.sweepyard-env' ~/.bashrc

# Only the driver writes to MLflow, so the server stays on the head's loopback. Its store can be rebuilt with `sweepyard sync`.
head_start_ray_commands:
  - ray stop
  - >-
    curl -fs http://127.0.0.1:5000/health ||
    (setsid nohup mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination $HOME/mlflow-artifacts > ~/mlflow.log 2>&1 &)
  - >-
    ray start --head --port=6379 --node-ip-address=$(hostname -I | cut -d' ' -f1) --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$(hostname -I | cut -d' ' -f1) --disable-usage-stats
