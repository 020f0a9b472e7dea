# The three predictors, cross-validated, and what each finds, on the data of the staged skeleton's tables.
preset: fast
datasets: [shapenetpart]
settings: {method: pids, search.folds: 10, search.seed: 0}
seeds: [0, 1, 2, 3, 4]
ablate:
  search.predictor: [dense-sparse, dense, sparse, none]
