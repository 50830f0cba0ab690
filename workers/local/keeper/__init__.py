"""The small process that owns a slot's units and outlives the worker. Import nothing at this level."""


def main(folder: str, peer: int) -> None:
    """Be the keeper of the slot whose control folder this is, with the worker at the descriptor `peer`.

    This name and these arguments must stay. A worker of an earlier release goes on calling them after
    simweb has been upgraded on the disk, until it is restarted.
    """
    from workers.local.keeper.supervisor import Keeper

    Keeper(folder, peer).run()
