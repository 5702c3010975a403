"""Built-in compiled plants. Each function returns a `Plant`; `onlinekrl.envs` has them as Gymnasium environments."""

from onlinekrl.plants.acrobot import acrobot as acrobot
from onlinekrl.plants.cart_pole import CART_POLE_COST as CART_POLE_COST
from onlinekrl.plants.cart_pole import cart_pole as cart_pole
from onlinekrl.plants.chain import chain as chain
from onlinekrl.plants.chain import chain_values as chain_values
from onlinekrl.plants.drives import arm as arm
from onlinekrl.plants.drives import encoder_servo as encoder_servo
from onlinekrl.plants.inverted_pendulum import inverted_pendulum as inverted_pendulum
from onlinekrl.plants.linear import linear as linear
from onlinekrl.plants.loop import Loop as Loop
from onlinekrl.plants.mountain_car import mountain_car as mountain_car
from onlinekrl.plants.plant import Plant as Plant
from onlinekrl.plants.processes import dead_time as dead_time
from onlinekrl.plants.processes import four_tanks as four_tanks
from onlinekrl.plants.processes import heater as heater
from onlinekrl.plants.processes import neutralisation as neutralisation
from onlinekrl.plants.processes import reactor as reactor
from onlinekrl.plants.servo import SERVO_COST as SERVO_COST
from onlinekrl.plants.servo import servo as servo
from onlinekrl.plants.tanker import tanker as tanker
from onlinekrl.plants.tanker import tanker_response as tanker_response
