"""The `polystate` program. A CI job starts it many times, so it spends nothing on its own memory."""

import gc


def main() -> None:
    gc.disable()  # what imports make is never garbage
    from polystate import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # the system frees it faster than a last collection would


if __name__ == "__main__":
    main()
