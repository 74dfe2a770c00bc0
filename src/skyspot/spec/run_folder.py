"""The names of the files in a training run's folder."""

WEIGHTS = "model.safetensors"
EXPORT = "model.onnx"
SETTINGS = "settings.json"
HISTORY = "history.csv"
STATE = "state.safetensors"
SCORES = "scores.json"
ALL_FILES = (STATE, EXPORT, WEIGHTS, SCORES, SETTINGS, HISTORY)
