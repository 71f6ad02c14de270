"""Lets a child Python import the plugin, as `multiprocessing` and joblib do to find the function that it is to run.

The worker puts this folder on its path, which those children inherit. Loading the plugin replaces this module.
"""

import json
import os

from lulu_sandbox import child_python, loader

loader.import_plugin(*json.loads(os.environ[child_python.PLUGIN]))
