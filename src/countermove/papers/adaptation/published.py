"""The paper's figures, in percent. Each table is by target domain, and Table 5 by severity."""

ByTarget = dict[str, tuple[float, ...]]

TABLE_1: ByTarget = {  # DANN, AdvS
    "MNIST": (98.79, 98.14),
    "MNIST-M": (62.73, 35.95),
    "CIFAR-10": (49.47, 46.39),
    "fog": (52.28, 17.22),
}
TABLE_2: ByTarget = {  # k = 1 to 8
    "MNIST": (98.57, 98.85, 99.20, 99.42, 98.23, 98.71, 99.35, 98.69),
    "MNIST-M": (56.37, 55.62, 55.54, 52.87, 52.31, 53.49, 52.57, 52.16),
    "CIFAR-10": (63.65, 83.62, 83.52, 88.01, 88.18, 88.52, 88.24, 87.91),
    "fog": (67.99, 56.06, 50.12, 49.52, 55.09, 57.25, 55.85, 54.89),
}
TABLE_3: ByTarget = {"CIFAR-10": (42.22,), "fog": (31.70,)}
TABLE_4: ByTarget = {  # With no attack, under PGD
    "MNIST": (98.81, 98.14),
    "MNIST-M": (96.50, 80.88),
    "CIFAR-10": (78.31, 46.39),
    "fog": (71.39, 29.1),
}
TABLE_5 = {  # AdvS, AdvT, DANN, DANN with no attack
    1: (37.99, 47.00, 70.73, 76.32),
    2: (23.07, 39.84, 63.05, 77.00),
    3: (13.72, 30.07, 59.01, 75.56),  # Printed as a second level 2
    4: (8.45, 21.41, 52.93, 74.41),
    5: (3.37, 10.58, 40.58, 62.79),
}
TABLE_6: ByTarget = {  # DANN, AdvS
    "MNIST": (99.19, 99.07),
    "MNIST-M": (68.37, 44.30),
    "CIFAR-10": (69.57, 70.97),
    "fog": (69.98, 37.32),
}
