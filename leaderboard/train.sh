#!/usr/bin/env bash
# Trains the leaderboard's models into models/: those named, or else all. It resumes.
set -euo pipefail
cd "$(dirname "$0")"

all=$(echo {mnist,cifar10}-{plain,hardened,plain-rotation})
for name in ${@:-$all}; do
    case $name in
        mnist-plain*) recipe="--epochs 2" ;;
        mnist-hardened) recipe="--method pgd --eps 0.3 --attack-steps 5 --epochs 4" ;;
        cifar10-plain*) recipe="--epochs 2" ;;
        cifar10-hardened) recipe="--method pgd --eps 8/255 --attack-steps 3 --augment --epochs 6" ;;
    esac
    case $name in
        mnist-*-rotation) model=nets.py:TwoHeadedDigitNet ;;
        mnist-*) model=countermove.models:small_digit_net ;;
        cifar10-*-rotation) model=countermove.models:TwoHeadedCifarNet ;;
        cifar10-*) model=countermove.models:cifar_net ;;
    esac
    data=${name%%-*}
    countermove train --model $model --data "$data" --test "$data" $recipe --out "models/$name"
done

# RMC holds its source in its state, so it gets a part.
python -c "import countermove as cm, numpy
x, y = (part[:4000] for part in cm.data.cifar10('train'))
numpy.savez('models/cifar10-4000.npz', x=x, y=y)"
