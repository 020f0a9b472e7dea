# Scene segmentation of single LiDAR scans. Sequence 08 validates, and there are no test labels.
preset: paper
datasets: [semantickitti]
settings: {task: scenes}
