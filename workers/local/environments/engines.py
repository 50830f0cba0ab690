"""The commands of Docker and Podman, which run a container as an engine's child and not as the keeper's."""

from collections.abc import Iterable
from dataclasses import dataclass

from workers.protocol.orders import Grant

ENGINES = ("podman", "docker")


@dataclass(frozen=True)
class Engine:
    program: str
    user: tuple[int, int]  # whom the unit's folders belong to
    is_rootless: bool

    def run_words(
        self, name: str, cwd: str, folders: Iterable[str], tools: str, variables: Iterable[str], grant: Grant
    ) -> list[str]:
        words = [self.program, "run", "--rm", "--init", "--name", name, "--workdir", cwd, "--entrypoint", ""]
        # Under SELinux the folders would be closed to it, and `:z` would relabel the lab's data for good.
        words += ["--security-opt", "label=disable", *self._as_the_units_user()]
        for folder in folders:
            words += ["--volume", f"{folder}:{folder}"]
        words += ["--volume", f"{tools}:{tools}:ro"]
        for variable in variables:
            if variable != "CUDA_VISIBLE_DEVICES":  # the container sees only its own GPUs, numbered afresh
                words += ["--env", variable]  # the engine takes the value from its own environment
        if self.program == "podman":
            for gpu in grant.gpus:
                words += ["--device", f"nvidia.com/gpu={gpu}"]
        elif grant.gpus:
            words += ["--gpus", f'"device={",".join(grant.gpus)}"']
        if grant.enforce_memory and grant.memory:
            # The second is memory and swap together, which would otherwise be twice the first.
            words += ["--memory", str(grant.memory), "--memory-swap", str(grant.memory)]
        return words

    def _as_the_units_user(self) -> list[str]:
        uid, gid = self.user
        if not self.is_rootless:
            return ["--user", f"{uid}:{gid}"]
        if self.program == "podman":
            return ["--userns=keep-id", "--user", f"{uid}:{gid}"]
        # Rootless Docker maps the container's root to its own user, and any other id to a stranger.
        return ["--user", "0:0"]
