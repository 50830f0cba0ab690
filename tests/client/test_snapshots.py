import hashlib
import json
import os

import pytest

from simweb import Invalid, Refused
from simweb.client.snapshot import hashing
from simweb.client.snapshot.git import without_credentials
from simweb.client.snapshot.selection import select
from simweb.client.snapshot.tree import scan
from simweb.client.submission import draft
from tests.client.repositories import KEY, git, repository, write
from workers.protocol.files import manifest_lines


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def repo(tmp_path):
    files = {"a.py": "a", "b.py": "b", "gone.py": "gone", "lib/c.py": "c", ".gitignore": "build/\n*.o\n"}
    return repository(tmp_path / "repo", files)


def take(root, include=(), directory=""):
    tree = scan(select(root, include, directory))
    facts = tree.provenance()
    return tree, facts, {entry["path"]: entry["reason"] for entry in facts["left_out"]}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_a_clean_tree_records_its_commit_and_no_change(repo):
    tree, facts, _ = take(repo)
    assert list(tree.entries) == [".gitignore", "a.py", "b.py", "gone.py", "lib/c.py"]
    assert facts == {
        "commit": git(repo, "rev-parse", "HEAD"),
        "branch": "main",
        "version": git(repo, "describe", "--always"),
        "changed_files": [],
        "left_out": [],
    }


def test_staged_unstaged_deleted_and_untracked_files_are_as_on_disk(repo):
    write(repo, {"a.py": "staged"})
    git(repo, "add", "a.py")
    write(
        repo,
        {"a.py": "on disk", "b.py": "unstaged", "new/data.bin": b"\0\xff", "x.o": "", "build/solver": ""},
    )
    (repo / "gone.py").unlink()
    tree, facts, left_out = take(repo)
    assert tree.entries["a.py"]["sha256"] == sha256("on disk")
    assert "gone.py" not in tree.entries
    assert facts["changed_files"] == ["a.py", "b.py", "gone.py", "new/data.bin"]
    assert left_out == {"x.o": "ignored", "build/": "ignored"}


def test_run_bits_links_and_any_name_are_kept(repo):
    names = ["with space", "new\nline", 'quo"te', "-dash", "é", "tab\t", os.fsdecode(b"latin\xe9")]
    write(repo, dict.fromkeys(names, "x"))
    (repo / "a.py").chmod(0o755)
    (repo / "link").symlink_to("lib")
    (repo / "broken").symlink_to("/nowhere")
    tree, facts, _ = take(repo)
    assert tree.entries["a.py"]["executable"] and not tree.entries["b.py"]["executable"]
    assert (tree.entries["link"]["link"], tree.entries["broken"]["link"]) == ("lib", "/nowhere")
    assert facts["changed_files"] == sorted([*names, "a.py", "link", "broken"])


def test_a_folder_that_became_a_link_has_nothing_under_it(repo):
    (repo / "lib").rename(repo / "real")
    (repo / "lib").symlink_to("real")
    assert [path for path in take(repo)[0].entries if path.startswith("lib")] == ["lib"]


def test_the_diffs_hash_depends_only_on_content(repo):
    write(repo, {"a.py": "edited", "new.py": "new"})
    (repo / "gone.py").unlink()
    unstaged = take(repo)[1]["diff_sha256"]
    git(repo, "add", "-A")
    assert take(repo)[1]["diff_sha256"] == unstaged
    write(repo, {"a.py": "edited again"})
    assert take(repo)[1]["diff_sha256"] != unstaged


def test_a_change_that_exists_only_in_the_index_is_no_change(repo):
    write(repo, {"a.py": "staged", "brief.py": ""})
    git(repo, "add", "-A")
    git(repo, "rm", "--cached", "b.py")
    write(repo, {"a.py": "a"})
    (repo / "brief.py").unlink()
    tree, facts, _ = take(repo)
    assert facts["changed_files"] == [] and "b.py" in tree.entries


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_still_counts(repo, flag):
    git(repo, "update-index", flag, "a.py", "b.py")
    write(repo, {"a.py": "edited"})
    assert take(repo)[1]["changed_files"] == ["a.py"]


def test_the_repository_is_left_untouched(repo):
    def state():
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in repo.rglob("*")
        }

    os.utime(repo / "a.py", (1, 1))  # a plain `git status` would now refresh the index
    before = state()
    take(repo)
    assert state() == before


def test_a_submodules_edits_and_commit_are_recorded(repo, tmp_path):
    git(repo, "submodule", "add", str(repository(tmp_path / "inner", {"s.py": "s"})), "vendor")
    git(repo, "commit", "-m", "Add a submodule")
    assert take(repo)[1]["changed_files"] == []
    write(repo, {"vendor/s.py": "edited"})
    tree, facts, _ = take(repo)
    assert tree.entries["vendor/s.py"]["sha256"] == sha256("edited")
    assert facts["changed_files"] == ["vendor/s.py"] and "vendor/.git" not in tree.entries
    git(repo / "vendor", "commit", "-am", "Edit")
    assert take(repo)[1]["changed_files"] == ["vendor"]


def test_a_repository_inside_another_is_taken_with_its_files(repo):
    repository(repo / "other", {"o.py": "o"})
    tree, facts, _ = take(repo)
    assert "other/o.py" in tree.entries and facts["changed_files"] == ["other"]


def test_no_commit_a_detached_head_and_a_linked_worktree_all_work(repo, tmp_path):
    fresh = write(tmp_path / "fresh", {"a.py": "a"})
    git(fresh, "init")
    facts = take(fresh)[1]
    assert "commit" not in facts and facts["changed_files"] == ["a.py"]
    git(repo, "worktree", "add", "--detach", str(tmp_path / "linked"))
    tree, facts, _ = take(tmp_path / "linked")
    assert facts["commit"] == git(repo, "rev-parse", "HEAD") and "branch" not in facts
    assert tree.id == take(repo)[0].id


def test_a_subfolder_as_the_source_has_paths_of_its_own(repo):
    write(repo, {"a.py": "elsewhere", "lib/c.py": "edited", "lib/d.o": ""})
    tree, facts, left_out = take(repo / "lib")
    assert (list(tree.entries), facts["changed_files"], left_out) == (["c.py"], ["c.py"], {"d.o": "ignored"})


def test_a_plain_folder_leaves_out_caches_environments_and_pipes(tmp_path):
    folder = write(tmp_path / "plain", {"a.py": "", "__pycache__/a.pyc": "", "env/pyvenv.cfg": ""})
    os.mkfifo(folder / "pipe")
    tree, facts, left_out = take(folder)
    assert list(tree.entries) == ["a.py"] and "commit" not in facts
    assert left_out == {"__pycache__/": "ignored", "env/": "ignored", "pipe": "special"}


def test_without_the_git_program_a_repository_is_a_plain_folder(repo, monkeypatch):
    write(repo, {"x.o": ""})
    expected = take(repo)[0].id
    monkeypatch.setenv("PATH", "/nowhere")
    assert take(repo)[0].id == expected


def test_include_brings_ignored_files_relative_to_the_workflow(repo):
    write(repo, {"build/solver": "", "build/.env": "", "lib/x.o": "", "y.o": ""})
    tree, facts, left_out = take(repo, ["../build", "*.o"], "lib")
    assert facts["changed_files"] == ["build/solver", "lib/x.o"] and "lib/x.o" in tree.entries
    assert left_out == {"y.o": "ignored", "build/.env": "secret"}


@pytest.mark.parametrize(("pattern", "cause"), [("missing*", "nothing matches"), ("../x", "lies outside")])
def test_an_include_that_cant_be_met_is_refused(repo, pattern, cause):
    with pytest.raises(Invalid, match=cause):
        take(repo, [pattern])


def test_simwebignore_leaves_out_even_tracked_files(repo):
    write(repo, {".simwebignore": "lib/\n*.py\n!a.py\n", "b.py": "edited"})
    tree, facts, left_out = take(repo)
    assert list(tree.entries) == [".gitignore", ".simwebignore", "a.py"]
    assert left_out == dict.fromkeys(["b.py", "gone.py", "lib/"], "simwebignore")
    assert facts["changed_files"] == [".simwebignore"]


def test_uncommitted_secrets_stay_behind_unless_named(repo):
    secrets = {".env": "A=1", "lib/.env.local": "", "deploy": KEY, "tls.key": KEY}
    write(
        repo, secrets | {".env.example": "", "crash.key": "*KEYWORD", "data/run/up.lock": "", "data/db": ""}
    )
    git(repo, "add", ".env")
    _, facts, left_out = take(repo)
    assert left_out == dict.fromkeys([*secrets, "data/"], "secret")
    assert facts["changed_files"] == [".env.example", "crash.key"]
    assert {".env", "deploy"} <= take(repo, [".env", "deploy"])[0].entries.keys()


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        ("https://me:s3cret@lab.example/r.git", "https://lab.example/r.git"),
        ("https://s3cret@lab.example/r.git", "https://lab.example/r.git"),
        ("https://me:s3/c@ret@lab.example/r.git", "https://lab.example/r.git"),
        ("https://lab.example/r.git?token=s3cret", "https://lab.example/r.git"),
        ("ssh://git:s3cret@lab.example:22/r.git", "ssh://git@lab.example:22/r.git"),
        ("git@lab.example:r.git", "git@lab.example:r.git"),
        ("/srv/r.git", "/srv/r.git"),
    ],
)
def test_a_remotes_credentials_are_dropped(repo, url, clean):
    git(repo, "remote", "add", "origin", url)
    assert take(repo)[1]["remote"] == without_credentials(url) == clean


def test_too_much_is_refused_with_the_largest_files(repo):
    write(repo, {"mesh.h5": "x" * 5000})
    with pytest.raises(Refused, match=r"(?s)limit of 1 kB.*5 kB  mesh\.h5.*\.simwebignore"):
        scan(select(repo), {"snapshot": 1000})


def test_settled_files_are_not_read_again_but_a_disguised_edit_is(repo, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLED_NS", -(10**9))
    first = take(repo)[0].id
    reads, read = [], hashing.read
    monkeypatch.setattr(hashing, "read", lambda path: reads.append(path) or read(path))
    assert take(repo)[0].id == first and reads == []
    status = (repo / "a.py").stat()
    while (repo / "a.py").stat().st_ctime_ns == status.st_ctime_ns:
        write(repo, {"a.py": "z"})
        os.utime(repo / "a.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert take(repo)[0].entries["a.py"]["sha256"] == sha256("z")


def test_an_edit_within_the_clocks_resolution_is_seen(repo, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLED_NS", 10**12)
    monkeypatch.setattr(
        hashing,
        "signature",
        lambda status: (status.st_size, *[status.st_mtime_ns // 10**12 * 10**12 + 10**12] * 2, 0),
    )
    take(repo)
    write(repo, {"a.py": "z"})
    assert take(repo)[0].entries["a.py"]["sha256"] == sha256("z")


def test_a_damaged_cache_is_only_slower(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLED_NS", -(10**9))
    first = take(repo)[0].id
    (cache,) = (tmp_path / "cache").glob("simweb/*/*")
    cache.write_bytes(cache.read_bytes()[:50])
    assert take(repo)[0].id == first


def test_the_default_source_is_the_working_tree_unless_it_ignores_the_workflow(repo, tmp_path):
    write(repo, {"lib/w.yaml": "", "build/w.yaml": ""})
    inside = draft(repo / "lib/w.yaml", {"extra": write(tmp_path / "extra", {"x": ""})})
    assert (inside.roots, inside.directory) == ({"source": repo, "extra": tmp_path / "extra"}, "lib")
    assert draft(repo / "build/w.yaml").roots == {"source": repo / "build"}
    assert draft(repo / "lib/w.yaml", {"code": repo}).roots == {"code": repo}


def test_a_home_folder_is_never_sent_by_default(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert draft({"tasks": []}).roots == {}
    assert draft({"tasks": []}, ".").roots == {"source": tmp_path}


def test_a_sparse_checkout_is_not_recorded_as_its_clean_commit(repo):
    write(repo, {"docs/deep/a.md": "", "docs/b.md": ""})
    git(repo, "add", "-A")
    git(repo, "commit", "-m", "Docs")
    git(repo, "sparse-checkout", "set", "lib")
    _, facts, left_out = take(repo)
    assert (left_out, facts["changed_files"]) == ({"docs/": "sparse"}, ["docs/"])


def test_each_submodules_commit_is_recorded(repo, tmp_path):
    library = repository(tmp_path / "library", {"f.py": ""})
    git(repo, "submodule", "add", library, "extern/library")
    git(repo, "commit", "-m", "Use it")
    _, facts, _ = take(repo)
    assert facts["submodules"] == {"extern/library": git(library, "rev-parse", "HEAD")}


@pytest.mark.parametrize(
    ("tag", "commits", "version"),
    [("v1.2.0", 0, "1.2.0"), ("v1.2.9", 2, "1.2.10.dev2+g{}"), ("lib-2.0rc1", 1, "2.0rc2.dev1+g{}")],
)
def test_a_project_that_takes_its_version_from_git_is_given_one(tmp_path, tag, commits, version):
    files = {
        "setup.py": "setup(name='a-lib', use_scm_version=True)",
        "b/pyproject.toml": "project.name = 'b'",
    }
    repo = repository(tmp_path / "repo", files)
    git(repo, "tag", tag)
    for _ in range(commits):
        git(repo, "commit", "--allow-empty", "-m", "More")
    assert take(repo)[1]["projects"] == [
        {"path": "", "name": "a-lib", "version": version.format(git(repo, "rev-parse", "HEAD")[:9])},
        {"path": "b", "name": "b", "version": ""},
    ]


def test_a_manifest_is_compact_json_whatever_the_names():
    entries = [
        {"path": 'a "b"\\\n\udcffé', "sha256": sha256(""), "size": 0, "executable": True},
        {"path": "link", "link": "é\t"},
    ]
    expected = [json.dumps(entry, separators=(",", ":")).encode() + b"\n" for entry in entries]
    assert list(manifest_lines(entries)) == expected
