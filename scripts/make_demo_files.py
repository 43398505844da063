"""Train the demo's model, and save it with the images that it never saw."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from sparkml_infer.cli.demo import DEMO_FILES


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    train, held_out, train_digits, held_out_digits = train_test_split(
        pixels.astype(np.float32), digits, stratify=digits, random_state=0
    )
    network = make_pipeline(MinMaxScaler(), MLPClassifier((64,), max_iter=1000, random_state=0))
    network.fit(train, train_digits)
    model = to_onnx(
        network,
        name="digits",
        initial_types=[("pixels", FloatTensorType([None, pixels.shape[1]]))],
        options={"zipmap": False},
        target_opset=17,
    )
    (DEMO_FILES / "digits.onnx").write_bytes(model.SerializeToString())
    table = pa.table({"digit": held_out_digits, "pixels": list(held_out)})
    pq.write_table(table, DEMO_FILES / "digits.parquet")
    print(f"scikit-learn's held-out accuracy: {network.score(held_out, held_out_digits):.1%}")


if __name__ == "__main__":
    main()
