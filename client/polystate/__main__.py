"""The `polystate` program. A CI job starts it many times, so it spends nothing on its own memory."""

import gc


def main(*, as_terraform: bool = False) -> None:
    gc.disable()  # what imports make is never garbage
    from polystate import cli

    try:
        cli.main(as_terraform=as_terraform)
    finally:
        gc.freeze()  # the system frees it faster than a last collection would


if __name__ == "__main__":
    main()
