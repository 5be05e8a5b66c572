//! What budgets and the meter make of calls whose cost their request does not show.

mod asking;
mod holds;
mod price_file;
mod provider;
mod unread;
