"""What the simulator tells apart. A class's id is its position."""

CLASSES = ("sky", "ground", "field", "track", "road", "car", "person", "tree", "building", "wire")
SKY, GROUND, FIELD, TRACK, ROAD = range(5)
MOVERS = ("car", "person")  # the detector's classes
