"""Every threshold by which a sensor's signal and health are judged.

A level is a value on a scale from 0, the sensor's baseline, to 1, its alarm level. Names that end in _S are seconds.
"""

HOUR_S, DAY_S = 3600.0, 86400.0

# The baseline and the running averages.
FAST_S, MEDIUM_S, SLOW_S = 20.0, 120.0, 900.0
LOWEST, HIGHEST = -0.25, 3.0  # a wild level must not linger in the averages
JITTER_GAIN, USUAL_GAIN = 1 / 16, 1 / 64  # per reading, since noise belongs to a reading and not to a span of time
BASELINE_S = 600.0
BASELINE_PER_S = 0.25 / HOUR_S  # it follows nothing faster, so it cannot absorb a smouldering fire
MAX_CREEP = 0.5  # nor does it go further than this towards the alarm level
MAX_SAG = 0.2  # below a configured baseline, so that a return to it after a dropout is not much of a rise
FIRST_READINGS = 5  # their median is the baseline if none is configured
NEAREST_CLEAN = 0.03  # of the alarm level: with no unit to go by, a start nearer than this is taken for a fire

# A rise starts at a level that the sensor's own noise does not reach.
MIN_RISE, NOISE_WIDTHS, MAX_RISE = 0.1, 5.0, 0.8
CLIMB = 0.04  # a raised sensor is climbing if its last step, or its lead over its 2-minute average, is this much
JUMP, JUMP_FACTOR = 0.5, 2.0  # a step is a jump if it is this high, and this many times the step before it
# A climb counts as growth only up to a rate, which rises while the climb goes on. So a quick step earns little.
FIRST_GROWTH_PER_S, FULL_GROWTH_PER_S, FULL_GROWTH_AFTER_S = 0.0003, 0.001, 180.0
SAVED_GROWTH = 0.03  # of that rate, so much is kept for later, since a noisy climb comes in bursts
LONGEST_STEP_S = 60.0  # one reading vouches for no more of a rise than this
GROWTH_FADES_S = 1800.0  # a climb over many hours, as smog's, fades as fast as it counts
RIPPLE = 0.2  # a fall of more than this takes growth back
HIGH, HIGH_NO_MORE, PERSISTENCE_S = 0.7, 0.6, 300.0
# The rate-of-rise rule of a heat detector. For the usual levels: 8.6 °C a minute, or 7 °C over the 2-minute average.
STEEP_OVER_FAST, STEEP_OVER_MEDIUM = 0.08, 0.2
HOLD_S = 30.0  # a raised value that is reported only on change counts as said again this often
HELD_JUMP_S = 180.0  # but a jump only after this long, since such a device may measure just once in a minute or two

# An exceedance starts when the alarm level is passed, and ends this long after it was last past.
EXCEEDANCE_S = 180.0
RARE = 0.4  # spikes and noise are past the level in fewer of its readings than this; a flickering flame, in more
RECURS_WITHIN_S = HOUR_S
COOLING_S = 600.0  # under the level, what counted towards a fire is lost over this time
GONE_S, GONE_LEVEL = 20.0, 0.25  # and at once if it is this low after this long, as between a welder's arcs
SIGHTINGS = 3  # frames in a row that put a camera past its level
ROOM_C = 20.0  # level 0 of a thermal camera

# A zone's ordinary life: rises that came, cleared, and were part of no alarm.
ORDINARY_BOUND = 0.85  # no rise beyond this is ever ordinary
REMEMBERED, ORDINARY_HALF_LIFE_S = 16, 7 * DAY_S
LASTS_S, APART_S = 20.0, 600.0  # a shorter rise is noise, and closer ones are the same disturbance
ALIKE_FACTOR, ALIKE_MARGIN = 1.25, 0.05  # a remembered rise stands for others up to so much larger
HABIT = 2.5  # so many rises like the present one halve the sensor's weight
ABSORBED, CLEARS_WITHIN_S = 0.1, DAY_S  # a rise has not cleared while the baseline is this much higher than before it

# What a device says of itself.
TEST_LIMIT_S, TEST_END_S = 120.0, 2.0  # bridges cache the test flag, so it cannot be believed for long
WARMING_LIMIT_S = 1800.0
REPLAY_GUARD_S = DAY_S  # after a reset, a cached alarm is taken for the old one for this long

# invalid, out_of_range and low_supply
STRIKES = 3  # bad readings, each good one cancelling half of one, that make a fault
SUPPLY_MARGIN = 1.05

# stuck
STUCK_REPEATS, STUCK_S, STUCK_SLOW_S = 3, 20.0, 120.0  # after a jump
FLAT_REPEATS, FLAT_S, LIVELY_CHANGES = 60, 900.0, 20  # without one

# spikes and noise
SPIKE_READINGS, SPIKES, SPIKE_HALF_LIFE_READINGS = 2, 2.5, 300
NOISY, QUIET_AGAIN = 0.4, 0.25  # the mean step between readings
SUSTAINED_READINGS, SUSTAINED_DUTY, DUTY_GAIN = 5, 0.45, 1 / 16  # past the level for longer than either fault stays

# drift
DRIFTED, DRIFT_OVER, DRIFT_S = 0.4, 0.3, 3 * DAY_S  # weather and slow fires are over within days
SURGE = 0.25  # a rise this far over the 15-minute average is no drift

# The weight of a faulty sensor.
FAILURE_HALF_LIFE_S = 7 * DAY_S
