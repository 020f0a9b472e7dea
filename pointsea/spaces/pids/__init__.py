"""PIDS: Zhang et al., "Joint Point Interaction-Dimension Search for 3D Point Cloud", WACV 2023."""
