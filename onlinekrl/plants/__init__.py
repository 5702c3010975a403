"""Built-in compiled plants. Each function returns a `Plant`; `onlinekrl.envs` has them as Gymnasium environments."""

from onlinekrl.plants.mountain_car import mountain_car as mountain_car
from onlinekrl.plants.plant import Plant as Plant
