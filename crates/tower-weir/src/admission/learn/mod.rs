//! What a provider's answers teach about its limits.
//!
//! | The lane sees | It does | In |
//! |---|---|---|
//! | no limits and no answer yet | lets a few calls out, and then ever more | `ramp` |
//! | quota headers | keeps to each quota, and leaves to others what they spend of it | `announced` |
//! | the times until a quota's reset | works out the quota's window | `window` |
//! | a 429 | pauses, and then lets the queue out gradually | `throttle`, `ramp` |
//! | a 429 after a burst, with room left in the minute | paces requests by the second | `throttle` |
//! | 429s that nothing explains | holds a rate just below what was accepted | `rate` |

mod announced;
mod ramp;
mod rate;
mod throttle;
mod window;

pub(crate) use announced::{Announced, COUNT_NOISE, READING_LIFETIME};
pub(crate) use throttle::{Throttle, ThrottledCall};
