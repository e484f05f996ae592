"""A model that froog does not ship: one source runs on PyTorch and on froog, and both train alike."""

import numpy as np
from support import need

import froog


def unet(nn, concat):
    def block(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, kernel_size=3, padding=1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    class UNet(nn.Module):
        def __init__(self, widths=(4, 8)):
            super().__init__()
            self.down = nn.ModuleList(block(a, b) for a, b in zip((3, *widths), widths))
            self.middle = block(widths[-1], 2 * widths[-1])
            self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in widths[::-1])
            self.merge = nn.ModuleList(block(2 * w, w) for w in widths[::-1])
            self.pool, self.head = nn.MaxPool2d(2), nn.Conv2d(widths[0], 2, 1)

        def forward(self, x):
            skips = []
            for down in self.down:
                skips.append(down(x))
                x = self.pool(skips[-1])
            x = self.middle(x)
            for up, merge in zip(self.up, self.merge):
                x, skip = up(x), skips.pop()
                rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
                x = merge(concat([skip, nn.functional.pad(x, [0, columns, 0, rows])], axis=1))
            return self.head(x)

    return UNet()


def trainer(library, model):
    F = library.nn.functional
    opt = library.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x, y):
        opt.zero_grad()
        logits = model(x)
        p, target = F.softmax(logits, dim=1), library.moveaxis(F.one_hot(y, 2), 3, 1)
        dice = (2 * (p * target).sum((2, 3)) + 1) / (p.sum((2, 3)) + target.sum((2, 3)) + 1)
        loss = F.cross_entropy(logits, y) + 1 - dice.mean()
        loss.backward()
        opt.step()
        return loss

    return step


def test_a_unet_trains_as_in_pytorch(device, mode):
    torch = need("torch")
    torch.manual_seed(0)
    theirs, ours = unet(torch.nn, torch.concatenate), unet(froog.nn, froog.concat).to(device)
    ours.load_state_dict(theirs.state_dict())
    their_step, our_step = trainer(torch, theirs), mode(trainer(froog, ours))
    tolerance = 1e-4 if device == "cpu" else 2e-2
    for _ in range(3):
        x = np.random.randn(2, 3, 18, 21).astype(np.float32)
        y = (x[:, 0] > 0).astype(np.int64)
        loss = our_step(froog.Tensor(x, device=device), froog.Tensor(y, device=device)).item()
        assert abs(loss - their_step(torch.tensor(x), torch.tensor(y)).item()) < tolerance
    state = ours.state_dict()
    for name, value in theirs.state_dict().items():
        np.testing.assert_allclose(state[name].numpy(), value.numpy(), atol=tolerance, err_msg=name)
    logits = mode(ours.eval())(froog.Tensor(x, device=device)).numpy()
    np.testing.assert_allclose(logits, theirs.eval()(torch.tensor(x)).detach().numpy(), atol=10 * tolerance)
