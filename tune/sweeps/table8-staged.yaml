# The paper's Table 8 in the staged skeleton: the numbers of stages, convolutions and DAG levels.
preset: fast
datasets: [shapenetpart]
settings: {search.finalists: 1}
seeds: [0, 1, 2, 3, 4]
ablate:
  retrain.cells: [1, 2, 3]
  search.convs: [1, 2, 3]
  search.levels: [1, 2, 3]
