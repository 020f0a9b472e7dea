# The paper's Table 8: the numbers of cells, convolutions and DAG levels.
preset: cpu
datasets: [modelnet10, modelnet40]
settings: {search.dataset: modelnet10, search.finalists: 1}
seeds: [0, 1, 2]
ablate:
  retrain.cells: [1, 2, 3]
  search.convs: [1, 2, 3]
  search.levels: [1, 2, 3]
