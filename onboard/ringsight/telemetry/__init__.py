"""The aircraft's attitude and position, from MAVLink."""
