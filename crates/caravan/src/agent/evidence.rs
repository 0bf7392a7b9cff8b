//! What shows that a result is right, besides the model's word.

use std::fmt;

/// What confirms a result. It displays as the end of "confirmed by …".
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// The task's own verification command passed.
    Verification,
    /// This test command failed before the change, and passes after it.
    Test(String),
    /// Attempts by these two routes, from one starting state, had the same result.
    Agreement(&'static str, &'static str),
    /// The user saw the change, and accepted it.
    User,
}

impl Evidence {
    /// Its stable name: `verify`, `test`, `agreement` or `user`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Verification => "verify",
            Self::Test(_) => "test",
            Self::Agreement(..) => "agreement",
            Self::User => "user",
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verification => f.write_str("the verification command"),
            Self::Test(command) => write!(f, "`{command}`, which failed before and passes now"),
            Self::Agreement(one, other) => write!(f, "{one} and {other} that agree"),
            Self::User => f.write_str("you"),
        }
    }
}
