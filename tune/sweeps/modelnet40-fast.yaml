# Three searches on ModelNet40, each retrained with downsampling on the whole training set.
preset: fast
datasets: [modelnet40]
settings: {retrain.refit: true}
seeds: [0, 1, 2]
