# Both search spaces and their hand-crafted baselines, with the same data, points, epochs and training.
preset: cpu
datasets: [modelnet10]
settings:
  search.seed: 0
  retrain: {points: 256, epochs: 16, batch: 32, lr: 0.01}
seeds: [0, 1, 2]
ablate:
  model:
    PointSeaNet: {}
    DGCNN's convolution: {genotype: dgcnn}
    PIDS: {method: pids}
    PIDS hand-crafted: {genotype: pids-second-order}
