import pytest

from ghmm_bayes.utils.memory import get_available_memory


@pytest.mark.parametrize(
    ("membership", "cgroup_files"),
    [
        pytest.param("0::/", {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000"}, id="cgroup_v2"),
        pytest.param(
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": "5000", "job/memory.stat": "anon 1000"},
            id="limit_on_parent_group",
        ),
        pytest.param(
            "5:cpu:/\n4:memory:/docker/a1",
            {"memory/memory.limit_in_bytes": "5000", "memory/memory.stat": "total_rss 1000"},
            id="cgroup_v1",
        ),
    ],
)
def test_get_available_memory_respects_cgroup_limit(membership, cgroup_files, tmp_path):
    assert get_available_memory(tmp_path) > 10**6
    files = {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    files["proc/self/cgroup"] = membership
    for name, text in files.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert get_available_memory(tmp_path) == 4000
