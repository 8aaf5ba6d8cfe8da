"""Cameras, frames and boxes.

The ego frame is x forward, y left, z up, in metres. A camera's frame is x right, y down, z forward.
Pixel (0, 0) is the centre of the top-left pixel, as in OpenCV.
"""
