# Explores epsilon, cells and k on ModelNet10, sized for two cores.
preset: cpu
datasets: [modelnet10]
settings: {search.finalists: 1, search.min_convs: 0} # the paper's choice of genotype, which epsilon acts on
space:
  search.epsilon: {low: 0.0, high: 1.0}
  retrain.cells: [1, 2, 3]
  retrain.k: [8, 12, 16]
samples: 6
