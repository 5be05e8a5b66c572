//! The ways to divide a quota among tenants.

use tower_weir::{Algorithm, Plan, RateLimitLayer, Tenant, TenantLayer, WeirLayer};

use crate::calls::Call;

/// The provider's quota.
pub const TPM: u64 = 200_000;

/// The tenant that has a weight of 4. All others have 1.
pub const PRO: &str = "pro";

#[derive(Clone, Copy)]
pub enum Policy {
    FairShares,
    /// Fair shares, from a limiter that is told to let calls out evenly.
    EvenFairShares,
    /// The layers are not told of tenants.
    FirstComeFirstServed,
    /// Each of this many tenants has a lane with an equal part of the quota.
    EqualCaps(u64),
}

/// A request extension for the key of a lane. Unlike a `Tenant`, it brings no fair shares.
#[derive(Clone)]
struct Customer(&'static str);

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::FairShares => "Fair shares",
            Self::EvenFairShares => "Fair shares, `leaky-bucket`",
            Self::FirstComeFirstServed => "First come first served",
            Self::EqualCaps(_) => "Fixed equal caps",
        }
    }

    pub fn limiter(self) -> RateLimitLayer {
        let limiter = RateLimitLayer::new().tpm(TPM);
        match self {
            Self::FairShares | Self::FirstComeFirstServed => limiter,
            Self::EvenFairShares => limiter.algorithm(Algorithm::LeakyBucket),
            Self::EqualCaps(tenants) => limiter.tpm(TPM / tenants).key(|head| {
                head.extensions.get::<Customer>().map_or("", |customer| customer.0).into()
            }),
        }
    }

    /// The default stack around `limiter`.
    pub fn stack(self, limiter: RateLimitLayer) -> WeirLayer {
        let weir = WeirLayer::new().with_rate_limit(limiter);
        if !self.has_tenants() {
            return weir;
        }
        weir.with_tenants(TenantLayer::new().plan(PRO, Plan::new().weight(4.0).members([PRO])))
    }

    /// Says whose call it is, in the way that this policy goes by.
    pub fn mark(self, mut call: Call, tenant: &'static str) -> Call {
        if self.has_tenants() {
            call.extensions_mut().insert(Tenant::new(tenant));
        } else {
            call.extensions_mut().insert(Customer(tenant));
        }
        call
    }

    fn has_tenants(self) -> bool {
        matches!(self, Self::FairShares | Self::EvenFairShares)
    }
}
