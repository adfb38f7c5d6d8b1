import argparse
import sys

from llmload.errors import Exit, UsageError
from llmload.simulator import command

parser = argparse.ArgumentParser(prog="python -m llmload.simulator", description=command.__doc__)
command.add_arguments(parser)
try:
    sys.exit(command.main(parser.parse_args()))
except UsageError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(Exit.NOT_RUN)
