//! Sums up the herds by the shape of their keys, and sets aside what is not a cache.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use quick_cache::unsync::Cache;

use super::history::Observation;
use super::shape::Shape;

/// Far more than an application has, unless its keys hold free text. It bounds the memory in that case.
const MOST_SHAPES: usize = 5000;
/// So many keys that differ in one part make that part a name, rather than a few fixed words.
const LEAST_NAMES: usize = 3;
/// Two writes can come together once by chance.
const LEAST_WASTED: u64 = 2;

/// A database, and the shape of some keys in it.
pub type Family = (u32, Shape);

pub struct Findings {
    herds: HashMap<Family, Herds>,
    /// How often keys were used as sessions, counters or locks are. The rarest shapes are forgotten first.
    other_uses: Cache<Family, u64>,
    uncounted_herds: usize,
}

#[derive(Debug, Clone)]
pub struct Herds {
    pub count: u64,
    pub builds: u64,
    pub largest: u32,
    /// The average build of the herd in which that was longest.
    pub slowest: Duration,
    /// The key of the largest herd.
    pub example: Vec<u8>,
    total_build_time: Duration,
    has_several_keys: bool,
}

pub struct Ranking {
    /// With the most wasted builds first.
    pub stampedes: Vec<(Family, Herds)>,
    /// Shapes that had herds, but are sessions, counters or locks.
    pub set_aside: usize,
    /// Herds that came after the table of shapes was full.
    pub uncounted_herds: usize,
}

impl Default for Findings {
    fn default() -> Self {
        Self { herds: HashMap::default(), other_uses: Cache::new(MOST_SHAPES), uncounted_herds: 0 }
    }
}

impl Findings {
    pub fn add(&mut self, db: u32, key: &[u8], observation: Option<Observation>) {
        let Some(observation) = observation else { return };
        let family = (db, Shape::of(key));
        let Observation::Herd { builds, build_time } = observation else {
            let uses = self.other_uses.get(&family).map_or(1, |uses| uses + 1);
            return self.other_uses.insert(family, uses);
        };
        if self.herds.len() >= MOST_SHAPES && !self.herds.contains_key(&family) {
            self.uncounted_herds += 1;
            return;
        }
        let herd = Herds::one(key, builds, build_time);
        self.herds.entry(family).and_modify(|herds| herds.merge(&herd)).or_insert(herd);
    }

    pub fn rank(self) -> Ranking {
        let all = self.herds.len();
        let mut caches: BTreeMap<_, _> = self.herds.into_iter().collect();
        // A cached value is updated now and then too, but a session or a counter is all the time.
        caches.retain(|family, herds| {
            !family.1.is_named_as_no_cache()
                && self.other_uses.peek(family).is_none_or(|&uses| uses < herds.wasted())
        });
        let set_aside = all - caches.len();
        let others: Vec<_> =
            self.other_uses.iter().map(|(family, _)| family).filter(|it| !caches.contains_key(it)).collect();
        merge_names(&mut caches, &others);
        let mut stampedes: Vec<_> =
            caches.into_iter().filter(|(_, herds)| herds.wasted() >= LEAST_WASTED).collect();
        stampedes.sort_by_key(|(_, herds)| Reverse(herds.wasted()));
        Ranking { stampedes, set_aside, uncounted_herds: self.uncounted_herds }
    }
}

/// Joins single keys such as `product:green-tea` and `product:oolong` as `product:<name>`, unless that would also
/// take in one of `others`, which are not caches.
fn merge_names(caches: &mut BTreeMap<Family, Herds>, others: &[&Family]) {
    let generalisations =
        |(db, shape): &Family| shape.generalisations().map(|it| (*db, it)).collect::<Vec<_>>();
    let mut groups = BTreeMap::<Family, Vec<Family>>::new();
    for (family, _) in caches.iter().filter(|(_, herds)| !herds.has_several_keys) {
        generalisations(family).into_iter().for_each(|it| groups.entry(it).or_default().push(family.clone()));
    }
    for general in others.iter().flat_map(|other| generalisations(other)) {
        groups.remove(&general);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    for (general, members) in groups {
        if members.iter().filter(|member| caches.contains_key(member)).count() < LEAST_NAMES {
            continue;
        }
        // The general shape takes in the keys of any other that it covers, such as `product:<id:int>`.
        let covered: Vec<_> =
            caches.extract_if(.., |family, _| family.0 == general.0 && general.1.covers(&family.1)).collect();
        for (_, herds) in covered {
            caches.entry(general.clone()).and_modify(|all| all.merge(&herds)).or_insert(herds);
        }
    }
}

impl Herds {
    fn one(key: &[u8], builds: u32, build_time: Duration) -> Self {
        Self {
            count: 1,
            builds: builds.into(),
            largest: builds,
            slowest: build_time,
            example: key.to_vec(),
            total_build_time: build_time.saturating_mul(builds),
            has_several_keys: false,
        }
    }

    /// All builds but one of each herd.
    pub fn wasted(&self) -> u64 {
        self.builds - self.count
    }

    pub fn average_build_time(&self) -> Duration {
        self.total_build_time.div_f64(self.builds as f64)
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.builds += other.builds;
        self.slowest = self.slowest.max(other.slowest);
        self.total_build_time = self.total_build_time.saturating_add(other.total_build_time);
        self.has_several_keys |= other.has_several_keys || self.example != other.example;
        // Ties go by the key, so that the report does not depend on the order of a hash table.
        if (other.largest, &self.example) > (self.largest, &other.example) {
            (self.largest, self.example) = (other.largest, other.example.clone());
        }
    }
}
