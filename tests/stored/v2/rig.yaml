version: 2
cameras:
  front:
    images: [front.png, front.png]
    intrinsics: {fx: 25, fy: 25, cx: 16, cy: 9}
    ego_from_camera: {translation: [1.7, 0, 1.5], quaternion_wxyz: [0.5, -0.5, 0.5, -0.5]}
    ignored_regions: [[0, 16, 31, 17]]
frames:
  - split: train
    boxes:
      - {label: car, centre: [11.7, 2, 0.8], length: 4.4, width: 1.8, height: 1.6, yaw: 0.1}
  - split: val
    cameras:
      front:
        intrinsics: {fx: 30, fy: 30, cx: 16, cy: 9}
        ignored_regions: [[20, 6, 26, 11]]
    boxes:
      - {label: car, centre: [11.7, 2, 0.8], length: 4.4, width: 1.8, height: 1.6, yaw: 0.1}
    ignored_boxes:
      - {centre: [20, 5, 1], length: 6, width: 3, height: 2, yaw: 0}
