"""CameraVLM against transformers: a tiny random model with SmolVLM's own processor, and the real one."""

import subprocess
import sys
import warnings
from dataclasses import replace

import pytest
import torch
import transformers as tf
from helpers import random_frame
from hypothesis import given
from hypothesis import strategies as st
from tiny_vlms import SMOLVLM, save_tiny_smolvlm, tiny_vlm
from torch.testing import assert_close

from vit_backbone import CameraVLM, InputError, load_frame, open_tokens

QUESTION = "Is there a pedestrian?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_smolvlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(scope="module")
def vlm(folder):
    return CameraVLM.from_pretrained(folder, streams={"route": 4, "light": 2})


class Theirs:
    """The model as transformers' documentation runs it, with one tile for each image."""

    def __init__(self, source):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
        self.processor = tf.AutoProcessor.from_pretrained(source, do_image_splitting=False)

    def inputs(self, frame, question, after=""):
        content = [{"type": "image"}] * len(frame.images) + [{"type": "text", "text": question}]
        messages = [{"role": "user", "content": content}]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        return self.processor(text=text + after, images=[list(frame.images)], return_tensors="pt")

    @torch.no_grad()
    def log_probabilities(self, frame, question, answer):
        start, inputs = self.inputs(frame, question).input_ids.shape[1], self.inputs(frame, question, answer)
        scores = self.model(**inputs).logits[0, start - 1 : -1].log_softmax(1)
        return scores.gather(1, inputs.input_ids[0, start:, None])[:, 0]


@pytest.fixture(scope="module")
def theirs(folder):
    return Theirs(folder)


def test_a_batch_of_mixed_rigs_gives_transformers_logits_and_answers(vlm, theirs, caplog):
    frames, questions = [random_frame(0, 1), random_frame(1, 6)], [QUESTION, "What is ahead of us, then?"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        logits, answers = vlm.logits(frames, questions), vlm.answer(frames, questions, max_tokens=5)
    assert "deprecated" not in caplog.text
    for frame, question, scores, answer in zip(frames, questions, logits, answers):
        inputs = theirs.inputs(frame, question)
        assert_close(scores, theirs.model(**inputs).logits[0, -1], atol=1e-4, rtol=0)
        ids = theirs.model.generate(**inputs, max_new_tokens=5)[0, inputs.input_ids.shape[1] :]
        assert answer and answer == theirs.processor.decode(ids, skip_special_tokens=True).strip()


def test_choices_and_the_loss_are_transformers_likelihoods(vlm, theirs):
    frame, options = random_frame(0, 2), ["Yes", "No way", "No idea"]
    totals = torch.stack([theirs.log_probabilities(frame, QUESTION, f" {x}").sum() for x in options])
    assert_close(vlm.choose([frame], QUESTION, options)[0].log(), totals.log_softmax(0), atol=1e-3, rtol=0)
    each = [theirs.log_probabilities(frame, QUESTION, f" {x}<end_of_utterance>") for x in options]
    assert_close(vlm.loss([frame] * 3, QUESTION, options), -torch.cat(each).mean(), atol=1e-4, rtol=0)


def test_an_option_does_not_count_a_longer_one_that_starts_alike(vlm, theirs):
    frame = random_frame(0, 1)
    longer = theirs.log_probabilities(frame, QUESTION, " car park")[1].exp()
    shares = vlm.choose([frame], QUESTION, ["car", "car park"])[0]
    assert_close(shares, torch.stack([1 - longer, longer]), atol=0, rtol=1e-4)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from(["Go?", "Go on?", ""]), st.integers(0, 3)),
        min_size=1,
        max_size=4,
    )
)
def test_a_sample_is_answered_alike_in_any_batch(vlm, samples):
    seen = [vlm.encode(random_frame(seed, seed + 1)) for seed in range(2)]
    frames, questions = [seen[index] for index, _, _ in samples], [text for _, text, _ in samples]
    routes = [torch.randn(count, 4) if count else None for _, _, count in samples]
    together = vlm.logits(frames, questions, streams={"route": routes})
    for frame, question, route, scores in zip(frames, questions, routes, together):
        alone = vlm.logits([frame], question, streams=None if route is None else {"route": route[None]})
        assert_close(scores, alone[0], atol=1e-4, rtol=0)


def test_a_frame_that_is_asked_many_times_is_read_once(vlm):
    frame, routes, lengths = random_frame(0, 3), torch.randn(300, 6, 4), []
    with vlm.model.model.text_model.register_forward_pre_hook(
        lambda _, args, kwargs: lengths.append(kwargs["inputs_embeds"].shape[:2]), with_kwargs=True
    ):
        shares = vlm.choose([frame] * 300, QUESTION, ["Yes", "No"], streams={"route": routes})
        last = vlm.choose([frame], QUESTION, ["Yes", "No"], streams={"route": routes[-1:]})
    assert_close(shares[-1:], last, atol=1e-4, rtol=0)
    assert lengths[0].numel() < 300 * lengths[1].numel() / 2 and lengths[0][0] == 2


@pytest.mark.parametrize("speed", ["exact", "near"])
def test_a_stream_steers_the_answer_after_training(folder, speed):
    vlm = CameraVLM.from_pretrained(folder, speed=speed, streams={"route": 4, "light": 2})
    vlm.add_lora()
    learning = {name: p for name, p in vlm.named_parameters() if p.requires_grad}
    assert all("lora" in name or name.startswith("adapter") for name in learning)
    assert {p.dtype for p in learning.values()} == {torch.float32}
    frames, streams = (
        [vlm.train().encode(random_frame(0, 1))] * 2,
        {"route": torch.randn(2, 1, 4).repeat(1, 20, 1)},
    )
    optimiser = torch.optim.Adam(learning.values(), 1e-2)
    for _ in range(40):
        optimiser.zero_grad()
        vlm(frames, QUESTION, ["Yes", "No"], streams=streams).backward()
        assert all(p.grad is not None for p in learning.values())  # as DDP needs, also of "light"
        optimiser.step()
    assert vlm.choose(frames, QUESTION, ["Yes", "No"], streams=streams).diag().min() > 0.8 and vlm.training


def test_stored_tokens_give_what_their_images_give(folder, scenes, cli):
    cli("tokens", scenes, "--split", "train", "--all", "--weights", folder, "--size", "54x96", "-o", "tokens")
    vlm = CameraVLM.from_pretrained(folder, image_size=(54, 96))
    stored, fresh = open_tokens("tokens")[0], load_frame(scenes, split="train")
    assert_close(vlm.logits([stored], QUESTION), vlm.logits([fresh], QUESTION), atol=1e-2, rtol=0)


def test_rough_spends_half_a_tile_and_keeps_the_calibration(folder, vlm):
    frame = random_frame(0, 2)
    rough, exact = CameraVLM.from_pretrained(folder, speed="rough").encode(frame), vlm.encode(frame)
    assert rough.grids == (((4, 8),) * 2,) and exact.grids == (((8, 8),) * 2,)
    between = torch.nn.functional.normalize(exact.rays().unflatten(2, (4, 2)).mean(3), dim=-1)
    assert_close(rough.rays(), between, atol=1e-2, rtol=0)


def test_fast_only_rounds_the_tower(folder, vlm):
    frame = random_frame(0, 2).resized((64, 64))
    fast, exact = CameraVLM.from_pretrained(folder, speed="fast").encode(frame), vlm.encode(frame)
    assert 0.98 < torch.cosine_similarity(fast.tokens, exact.tokens, -1).mean() < 1


def test_images_of_floats_give_what_their_bytes_give(vlm):
    frame = random_frame(0, 2)
    floats = replace(frame, images=tuple(image / 255 for image in frame.images))
    assert_close(vlm.logits([floats], QUESTION), vlm.logits([frame], QUESTION))


def test_ask_prints_what_the_model_says(folder, scenes, cli):
    vlm, frame = CameraVLM.from_pretrained(folder, speed="fast"), load_frame(scenes, split="val")
    asking = ("ask", scenes, QUESTION, "--split", "val", "--weights", folder)
    assert [cli(*asking, "--max-tokens", 3)["answer"]] == vlm.answer([frame], QUESTION, max_tokens=3)
    shares = cli(*asking, "--options", "Yes", "No", "--cameras", "CAM_BACK")["probabilities"]
    expected = vlm.choose([frame.select(["CAM_BACK"])], QUESTION, ["Yes", "No"])[0].tolist()
    assert [shares["Yes"], shares["No"]] == pytest.approx(expected)


def test_a_users_text_cannot_spell_a_control_token(vlm):
    frame, lengths = random_frame(0, 1), []
    with vlm.model.model.text_model.register_forward_pre_hook(
        lambda _, args, kwargs: lengths.append(kwargs["inputs_embeds"].shape[1]), with_kwargs=True
    ):
        for text in ("", "<image>", "<end_of_utterance>"):
            vlm.logits([frame], text)
    assert min(lengths[1:]) > lengths[0] + 1


def test_mistakes_name_their_fix(vlm, folder, tmp_path):
    frame = random_frame(0, 1)
    tiny_vlm("llava").save_pretrained(tmp_path)
    for call, message in [
        (lambda: vlm.answer(frame, QUESTION), r"such as \[frame\]"),
        (lambda: vlm.answer([frame.images[0]], QUESTION), "Give a Frame"),
        (lambda: vlm.answer([frame], [QUESTION] * 2), "each of the 1 frames"),
        (lambda: vlm.answer([frame], "word " * 9000), "context"),
        (lambda: vlm.answer([frame], QUESTION, max_tokens=9000), "context"),
        (lambda: vlm.choose([frame], QUESTION, "Yes"), "two or more different"),
        (lambda: vlm.choose([frame], QUESTION, ["Yes", "Yes"]), "two or more different"),
        (lambda: vlm.loss([frame], QUESTION, ["Yes", "No"]), "answers must"),
        (lambda: vlm.loss([frame], QUESTION, "No", streams={"route": torch.ones(2, 1, 4)}), "2 samples"),
        (lambda: vlm.loss([frame], QUESTION, "No", streams={"map": torch.ones(1, 1, 4)}), "Unknown stream"),
        (lambda: CameraVLM.from_pretrained(folder, image_size=256), "height and a width"),
        (lambda: CameraVLM.from_pretrained(folder, speed="rough", image_size=(8, 8)), "Leave out"),
        (lambda: CameraVLM.from_pretrained(folder, speed="quick"), "rough"),
        (lambda: CameraVLM.from_pretrained(tmp_path), "'llava' model"),
        (lambda: CameraVLM.from_pretrained(tmp_path / "absent"), "Cannot load"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_importing_the_package_leaves_transformers_alone():
    code = "import sys, vit_backbone; assert 'transformers' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_smolvlm_gives_transformers_logits_and_sees_a_real_street(data):
    vlm, theirs = CameraVLM.from_pretrained(SMOLVLM), Theirs(SMOLVLM)
    front = load_frame(data / "nuscenes-sample").select(["CAM_FRONT"])
    seen = vlm.encode(front)
    with torch.no_grad():
        expected = theirs.model(**theirs.inputs(front, QUESTION)).logits[:, -1]
    assert_close(vlm.logits([seen], QUESTION), expected, atol=1e-3, rtol=0)
    shares = vlm.choose([seen] * 2, ["Is there a truck?", "Is there a boat?"], ["Yes", "No"])
    assert shares[0, 0] > 0.5 > shares[1, 0]
