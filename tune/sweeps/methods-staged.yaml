# PointSeaNet's staged skeleton, PIDS and their hand-crafted baselines, with the same data, points and epochs.
preset: fast
datasets: [shapenetpart]
settings:
  search.seed: 0
  retrain: {points: 512, epochs: 16}
seeds: [0, 1, 2, 3, 4]
ablate:
  model:
    PointSeaNet: {}
    PointSeaNet gather-max: {genotype: gather-max}
    PIDS: {method: pids}
    PIDS hand-crafted: {genotype: pids-second-order}
