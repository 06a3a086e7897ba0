//! Deployments: what they do in each situation, and their limits under any order of events.

mod chaos;
mod custody;
mod properties;
mod scenarios;
mod site;
mod takeover;
