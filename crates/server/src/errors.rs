//! Errors with the codes and words of geth, by which clients know them.

use jsonrpsee::types::ErrorObjectOwned;
use revm::context::result::{HaltReason, InvalidTransaction as Invalid};
use serde_json::Value;
use shadowtest_evm::Error;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::exec::Run;

/// The answer to a request.
pub(crate) type Answer<T = Value> = Result<T, RpcError>;

/// Why a request has no answer.
#[derive(Debug)]
pub(crate) struct RpcError(pub(crate) ErrorObjectOwned);

pub(crate) fn coded(code: i32, message: impl Into<String>) -> RpcError {
    RpcError(ErrorObjectOwned::owned(code, message, None::<()>))
}

pub(crate) fn failure(message: impl Into<String>) -> RpcError {
    coded(-32000, message)
}

/// The error for arguments that make no sense.
pub(crate) fn invalid(message: String) -> RpcError {
    coded(-32602, message)
}

/// The run, if it succeeded.
pub(crate) fn succeeded(run: Run) -> Answer<Run> {
    match &run.halt {
        _ if run.outcome.success == Some(true) => Ok(run),
        Some(HaltReason::OutOfGas(_)) => Err(failure("out of gas")),
        Some(HaltReason::InvalidFEOpcode) => Err(failure("invalid opcode: INVALID")),
        Some(halt) => Err(failure(halt.to_string())),
        None => {
            let reason = Abi::reason(&run.output).map(|reason| format!(": {reason}"));
            let message = format!("execution reverted{}", reason.unwrap_or_default());
            Err(RpcError(ErrorObjectOwned::owned(3, message, Some(run.output))))
        }
    }
}

impl From<RpcError> for ErrorObjectOwned {
    fn from(error: RpcError) -> Self {
        error.0
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let Error::Rejected(invalid) = error else { return failure(error.to_string()) };
        failure(match invalid {
            Invalid::NonceTooLow { tx, state } => {
                format!("nonce too low: next nonce {state}, tx nonce {tx}")
            }
            Invalid::NonceTooHigh { tx, state } => {
                format!("nonce too high: next nonce {state}, tx nonce {tx}")
            }
            Invalid::LackOfFundForMaxFee { fee, balance } => {
                format!("insufficient funds for gas * price + value: have {balance} want {fee}")
            }
            Invalid::CallGasCostMoreThanGasLimit { initial_gas: least, gas_limit }
            | Invalid::GasFloorMoreThanGasLimit { gas_floor: least, gas_limit } => {
                format!("intrinsic gas too low: gas {gas_limit}, minimum needed {least}")
            }
            Invalid::GasPriceLessThanBasefee => "max fee per gas less than block base fee".into(),
            Invalid::PriorityFeeGreaterThanMaxFee => {
                "max priority fee per gas higher than max fee per gas".into()
            }
            Invalid::CallerGasLimitMoreThanBlock => "exceeds block gas limit".into(),
            Invalid::TxGasLimitGreaterThanCap { gas_limit, cap } => {
                format!("transaction gas limit too high (cap: {cap}, tx: {gas_limit})")
            }
            other => other.to_string(),
        })
    }
}
