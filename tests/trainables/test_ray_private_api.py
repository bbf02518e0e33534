"""Each use of Ray's private API still has its effect. These tests fail if a new Ray changes what it relies on."""

import inspect
from pathlib import Path

import pytest

from sweepyard.trainables.utils import ray_private_api

pytestmark = pytest.mark.slow


def test_local_node_starts_its_dashboard_and_autoscaler_through_the_replaced_methods():
    from ray._private import node, ray_constants, services

    source = inspect.getsource(node.Node.start_head_processes)
    assert "self.start_api_server(" in source
    assert "self.start_monitor()" in source
    assert "get_dashboard_dependency_error()" in inspect.getsource(services)
    original_method = node.Node.start_api_server
    with ray_private_api.confine_local_node():
        assert not ray_constants.ENABLE_RAY_CLUSTER
        assert services.get_node_ip_address() == "127.0.0.1"
        assert node.Node.start_api_server is not original_method
    assert node.Node.start_api_server is original_method


def test_tune_classifies_callbacks_through_the_replaced_function():
    import ray.tune
    from ray.air._internal import usage

    assert "air_usage.tag_callbacks(" in Path(ray.tune.__file__).with_name("tune.py").read_text()
    with ray_private_api.skip_callback_usage_tags():
        assert usage.tag_callbacks([ray.tune.Callback()]) is False


def test_tune_builds_the_actor_environment_from_the_replaced_constants():
    from ray.tune.execution import class_cache

    source = inspect.getsource(class_cache._ActorClassCache.get)
    assert "DEFAULT_ENV_VARS" in source
    assert "ENV_VARS_TO_PROPAGATE" in source
    with ray_private_api.reuse_prestarted_workers():
        assert not class_cache.DEFAULT_ENV_VARS
    assert class_cache.DEFAULT_ENV_VARS


def test_temp_directory_follows_ray_tmpdir_and_is_an_argument_of_init(tmp_path, monkeypatch):
    import ray

    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    directory = ray_private_api.get_temp_directory()
    ray_private_api.create_temp_directory(directory)
    assert Path(directory) == tmp_path / "ray"
    assert Path(directory).is_dir()
    (argument_name,) = ray_private_api.get_temp_directory_argument(directory)
    assert f'"{argument_name}"' in inspect.getsource(ray.init)


def test_trainable_is_created_in_the_log_directory_and_takes_its_iteration(tmp_path):
    from ray import tune

    trainable = ray_private_api.create_trainable(tune.Trainable, {"lr": 1}, str(tmp_path))
    ray_private_api.set_iteration(trainable, 7)
    assert Path(trainable.logdir).is_relative_to(tmp_path)
    assert trainable.get_auto_filled_metrics()["node_ip"] == "127.0.0.1"
    assert trainable.training_iteration == 7


def test_report_and_get_checkpoint_reach_the_function_session():
    from ray import tune

    reports = []

    class RecordingSession:
        world_rank = None
        loaded_checkpoint = "a checkpoint"

        def report(self, metrics, checkpoint=None):
            reports.append(metrics)

    ray_private_api.set_function_session(RecordingSession())
    try:
        tune.report({"loss": 1})
        assert tune.get_checkpoint() == "a checkpoint"
    finally:
        ray_private_api.set_function_session(None)
    assert reports == [{"loss": 1}]
