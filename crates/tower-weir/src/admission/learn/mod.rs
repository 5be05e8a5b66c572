//! What a provider's answers teach about its limits.
//!
//! | The lane sees | It does | In |
//! |---|---|---|
//! | no limits and no answer yet | lets a few calls out, and then ever more | `ramp` |
//! | quota headers | keeps to each quota, and leaves to others what they spend of it | `announced` |
//! | the times until a quota's reset | works out the quota's window | `window` |
//! | resets that grow with what is used | counts the quota as a token bucket | `refill` |
//! | a 429 | pauses, and then lets the queue out gradually | `throttle`, `ramp` |
//! | a 429 after a burst, with room left in the minute | paces requests by the second | `throttle` |
//! | 429s that nothing explains | holds to just below what was accepted | `unstated` |
//! | calls that get slower as more are out | finds how many the server runs at once | `concurrency` |

mod announced;
mod concurrency;
mod others;
mod ramp;
mod refill;
mod throttle;
mod unstated;
mod window;

pub(crate) use announced::{Announced, COUNT_NOISE, READING_LIFETIME};
pub(crate) use concurrency::{Concurrency, Served};
pub(crate) use throttle::{Throttle, ThrottledCall};
pub(crate) use unstated::Counted;
