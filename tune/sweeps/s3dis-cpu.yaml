# Scene segmentation with colour, tested on Area 5.
preset: cpu
datasets: [s3dis]
settings: {task: scenes}
