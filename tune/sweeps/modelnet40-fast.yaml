# Three searches on ModelNet40, each retrained in the staged skeleton on the whole training set.
preset: fast
datasets: [modelnet40]
settings: {retrain.refit: true}
seeds: [0, 1, 2]
