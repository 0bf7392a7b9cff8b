//! The names of the aids. One that is unknown may be from another version, and only draws a warning.

use caravan::agent::Aid;

use super::Settings;

const NAMES: [(&str, Aid); 3] =
    [("forms", Aid::Forms), ("moves", Aid::Moves), ("checks", Aid::Checks)];

fn find(name: &str) -> Option<Aid> {
    NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, aid)| *aid)
}

impl Settings {
    pub(crate) fn known_aids(&self) -> Vec<Aid> {
        self.aids.iter().filter_map(|name| find(name)).collect()
    }

    pub(super) fn check_aids(&mut self) {
        let unknown: Vec<_> =
            self.aids.iter().filter(|name| find(name).is_none()).cloned().collect();
        if !unknown.is_empty() {
            self.warnings.push(format!(
                "aids: there is no {}; the aids are forms, moves and checks, and \
                 `caravan config unset aids` gives all three",
                unknown.join(" or ")
            ));
        }
    }
}
