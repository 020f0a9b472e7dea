# The number of neighbours, in each stage.
preset: cpu
datasets: [modelnet10, modelnet40]
settings: {search.dataset: modelnet10, search.finalists: 1}
seeds: [0, 1, 2]
ablate:
  search.k: [5, 9, 15]
  retrain.k: [5, 10, 20]
