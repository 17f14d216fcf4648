//! Lagrix admission, with no real chain.

mod checker;
mod wallets;
