version: 1
cameras:
  front:
    images: scenes/samples/CAM_FRONT
    intrinsics: {fx: 25, fy: 25, cx: 16, cy: 9}
    ego_from_camera: {translation: [1.7, 0, 1.5], quaternion_wxyz: [0.5, -0.5, 0.5, -0.5]}
    distortion: {model: fisheye, coefficients: [0.01, 0, 0, 0]}
    width: 32
    height: 18
frames:
  - seconds: 0.0
    scene: drive-1
    world_from_ego: [[1, 0, 0, 5], [0, 1, 0, 0], [0, 0, 1, 0]]
    boxes:
      - {label: car, centre: [11.7, 0, 1.5], length: 4.4, width: 1.8, height: 1.6, yaw: 0.1, velocity: [3, 0]}
