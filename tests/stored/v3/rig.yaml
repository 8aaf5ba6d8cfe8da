version: 3
cameras:
  front:
    video: front.mp4
    start: 100
    calibration: front.yaml
    ego_from_camera: [[0.0, 0.0, 1.0, 1.5], [-1.0, 0.0, 0.0, 0.0], [0.0, -1.0, 0.0, 1.4]]
  front_left:
    video: left.mp4
    start: 100.5
    calibration: left.yml
    ego_from_camera: [[0.479425539, 0.0, 0.877582562, 1.5], [-0.877582562, 0.0, 0.479425539, 0.3], [0.0, -1.0, 0.0, 1.4]]
frames:
  - seconds: 101
    boxes:
      - {label: car, id: 7, centre: [11.7, 2, 0.8], length: 4.4, width: 1.8, height: 1.6, yaw: 0.1}
  - {seconds: 103, boxes: []}
  - {seconds: 104.66, boxes: []}
