import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ATTENTION, random_frame, scramble, small_bev

from vit_backbone import BEVGrid, InputError, open_frames
from vit_backbone.cli import main
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.formats.heads import DEMO_HEAD
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.models.bev.history import BEVStream
from vit_backbone.models.bev.records import Prediction
from vit_backbone.viz.recording import open_recording


def stream_of_annotations():
    return BEVStream(lambda frame, _: (Prediction(boxes=frame.annotations), None))


def drive(seed, rate):
    """Parked cars on both sides and oncoming ones, seen with noise from a car that turns. Some go unseen."""
    rng, frame = np.random.default_rng(seed), random_frame(0, 1)
    starts = np.array([(x, y) for x in range(5, 45, 9) for y in (-6, 8)] + [(30, 3), (55, 3)], float)
    speeds = np.array([0] * 10 + [-8, -8])
    for step in range(3 * rate):
        seconds = step / rate
        pose = yaw_pose(7 * seconds, 0, 0.1 * seconds)
        values = [[x + v * seconds, y, 0.8, 4.4, 1.8, 1.6, 0, 0, 0] for (x, y), v in zip(starts, speeds)]
        boxes = Boxes.of(values, ["car"] * 12, 0.8).moved(np.linalg.inv(pose))
        boxes.values[:, :2] *= rng.normal(1, 0.015, (12, 1))
        seen = rng.permutation(12)[: 12 if step < 2 else 11]
        yield seen, replace(frame, annotations=boxes[seen], seconds=seconds, world_from_ego=pose)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rate", "has_poses"), [(2, True), (10, True), (10, False)])
def test_an_object_keeps_its_number_through_noise_and_gaps(seed, rate, has_poses):
    stream, pairs = stream_of_annotations(), set()
    for seen, frame in drive(seed, rate):
        frame = frame if has_poses else replace(frame, world_from_ego=None)
        pairs |= set(zip(seen, stream(frame).boxes.ids))
    assert len(pairs) == len({number for _, number in pairs}) == 12


def test_no_number_crosses_a_scene_a_gap_or_a_class():
    stream, (_, frame) = stream_of_annotations(), next(drive(0, 2))
    others = replace(frame.annotations, labels=np.full(12, "truck"))
    changes = [
        {},
        dict(seconds=5),
        dict(seconds=5.5, scene="b"),
        dict(seconds=6, scene="b", annotations=others),
    ]
    ids = np.concatenate([stream(replace(frame, **change)).boxes.ids for change in changes])
    assert len(set(ids)) == 48 and ids.min() == 0


def test_a_model_gives_each_box_of_a_still_scene_its_own_number():
    stream, frame = scramble(small_bev(view=ATTENTION)).stream(), random_frame(0, 2)
    first, second = (stream(replace(frame, seconds=seconds)).boxes.ids for seconds in (0, 0.1))
    assert len(set(first)) == len(first) > 5 and first.tolist() == second.tolist()


def test_predict_writes_tracks_and_a_recording(cli):
    from rerun.chunk import RrdReader

    write_scenes("scenes", train=0, val=1, frames=3, size=(126, 224))
    rows = cli("predict", "scenes", "--rerun", "--threshold", "0.1")["frames"]
    assert json.loads(Path("predictions/predictions.json").read_text())["frames"] == rows
    assert {box["id"] for box in rows[0]["boxes"]} & {box["id"] for box in rows[2]["boxes"]}
    records = open_frames("scenes")
    assert [row["seconds"] for row in rows] == [record.seconds for record in records]
    np.testing.assert_allclose(rows[1]["world_from_ego"], records[1].world_from_ego)
    logged = {}
    for chunk in RrdReader("predictions/predictions.rrd").stream():
        table = chunk.to_record_batch()
        for name in {"frame", "EncodedImage:blob", "Boxes3D:centers"} & set(table.column_names):
            logged.setdefault((str(chunk.entity_path), name), []).extend(table[name].to_pylist())
    assert logged["/world/ego/boxes", "frame"] == logged["/world/ego/vehicle_map", "frame"] == [0, 1, 2]
    assert len(logged["/world/ego/cameras/CAM_FRONT", "EncodedImage:blob"]) >= 3
    np.testing.assert_allclose(
        logged["/world/ego/boxes", "Boxes3D:centers"][1], [x["centre"] for x in rows[1]["boxes"]], atol=1e-4
    )
    cli("predict", "scenes", "--rerun", "--frame", "0")
    Path("predictions/predictions.rrd").write_bytes(b"someone's own")
    assert "did not write" in cli("predict", "scenes", "--rerun", "--frame", "0", fails=True)


def test_a_recording_keeps_small_steps_far_from_the_worlds_origin(tmp_path):
    from rerun.chunk import RrdReader

    with open_recording(tmp_path / "a.rrd", "For non-commercial use only.") as recording:
        for index in range(3):
            frame = replace(random_frame(0, 1), world_from_ego=yaw_pose(4e5, 5.4e6 + 0.3 * index, 0))
            recording.add(index, frame, Boxes.of(), BEVGrid(8), None, {})
    tables = {}
    for chunk in RrdReader(tmp_path / "a.rrd").stream():
        table = chunk.to_record_batch()
        for name in {"Transform3D:translation", "TextDocument:text"} & set(table.column_names):
            tables.setdefault((str(chunk.entity_path), name), []).extend(table[name].to_pylist())
    places = np.array(tables["/world/ego", "Transform3D:translation"])[:, 0]
    np.testing.assert_allclose(np.diff(places[:, 1]), 0.3, atol=1e-4)
    assert tables["/notice", "TextDocument:text"] == [["For non-commercial use only."]]


@pytest.mark.parametrize(("step", "rate"), [(0.1, 10), (100, 2)])
def test_predict_keeps_the_recordings_speed_or_warns_of_its_gaps(cli, capsys, step, rate):
    write_scenes("scenes", train=0, val=1, frames=2, size=(63, 112))
    records = open_frames("scenes")
    rig, images = records[0].rig, [str(record.paths[0].resolve()) for record in records]
    front = dict(
        images=images, intrinsics=rig.intrinsics[0].tolist(), ego_from_camera=rig.ego_from_camera[0].tolist()
    )
    Path("rig.json").write_text(
        json.dumps(dict(cameras=dict(front=front), frames=[dict(seconds=0), dict(seconds=step)]))
    )
    main(["predict", "rig.json", "--checkpoint", str(DEMO_HEAD)])
    assert ("in milliseconds" in capsys.readouterr().out) == (step == 100)
    assert cv2.VideoCapture("predictions/predictions.mp4").get(cv2.CAP_PROP_FPS) == rate


def test_the_scores_of_tracks_notice_a_changed_number(data, oracle):
    oracle("trackeval")
    from tools.score_tracks import score_tracks

    records = open_frames(data / "kitti-tracking")

    def rows(index, shift):
        boxes, names = records[index].annotations, ("length", "width", "height", "yaw")
        return [
            dict(zip(names, box[3:7]), centre=box[:3], label=label, id=number + shift)
            for box, label, number in zip(boxes.values, boxes.labels, boxes.ids)
        ]

    def scores(shift):
        frames = [dict(token=records[i].token, boxes=rows(i, shift * (i >= 5))) for i in range(10)]
        return score_tracks(records, dict(frames=frames), ["car"], 30)

    assert scores(0)["HOTA"] == scores(0)["MOTA"] == scores(1000)["recall"] == 1
    assert scores(1000)["IDF1"] < 0.7 and scores(1000)["id switches"] > 0


def test_a_record_in_place_of_a_frame_is_told_to_load(tmp_path):
    write_scenes(tmp_path / "scenes", train=0, val=1, frames=1, size=(28, 56))
    model, (record,) = small_bev(view=ATTENTION), open_frames(tmp_path / "scenes")
    for call, given in ((model.detect, record), (model.detect, [record]), (model.stream(), record)):
        with pytest.raises(InputError, match=r"record.load\(\)"):
            call(given)
