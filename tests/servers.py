"""Real model servers on loopback, around the shipped ResNet-20: python servers.py litserve|kserve PORT."""

import io
import sys

import numpy as np
import torch
from PIL import Image

import cert_lightning as cl

NAMES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905


def serve_uploads(port):
    import litserve

    litserve.LitServer(Uploads(), accelerator="cpu").run(
        "127.0.0.1", port, generate_client_file=False, log_level="error"
    )


def serve_tensors(port):
    import kserve
    import uvicorn
    from kserve.model_server import app
    from kserve.protocol.rest.server import RESTServer

    network = cl.load("cifar10-resnet20")

    class Classifier(kserve.Model):
        async def predict(self, request, headers=None, response_headers=None):
            scores = network(torch.tensor(request.inputs[0].as_numpy())).detach().numpy()
            output = kserve.InferOutput("scores", list(scores.shape), "FP32")
            output.set_data_from_numpy(scores, binary_data=False)
            return kserve.InferResponse("1", self.name, [output])

    server, model = kserve.ModelServer(enable_grpc=False), Classifier("cifar")
    model.ready = True
    server.register_model(model)
    RESTServer(
        "kserve.model_server:app", server.dataplane, server.model_repository_extension, port
    ).create_application()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if sys.argv[1:2] == ["litserve"]:
    from litserve import LitAPI

    class Uploads(LitAPI):
        def setup(self, device):
            self.network = cl.load("cifar10-resnet20")

        def decode_request(self, request):
            return torch.tensor(np.array(Image.open(io.BytesIO(request["file"].file.read())))).permute(2, 0, 1) / 255

        def predict(self, image):
            return self.network(image[None]).softmax(1)[0].topk(3)

        def encode_response(self, best):
            return [
                {"label": NAMES[index], "score": score}
                for score, index in zip(*map(torch.Tensor.tolist, best), strict=True)
            ]


if __name__ == "__main__":
    {"litserve": serve_uploads, "kserve": serve_tensors}[sys.argv[1]](int(sys.argv[2]))
