"""The segmenter of Aerial-PASS: its network, its data, its training and its scores."""
