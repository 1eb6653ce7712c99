//! Files with the marks that PyTorch's exporters leave, against the module as a builder makes it.

use ir::onnx::Shapes;
use ir::{
    Array, Builder, DType, Error, Graph, Loss, Model, Optimizer, Result, SessionOptions, Trainer,
    Training,
};

use crate::onnx::wire::{FLOAT, INT64, Proto, graph, model, node, port, tensor};
use crate::support::floats;

const A: [f32; 4] = [0.5, -1.0, 0.25, 2.0];
const A_TRANSPOSED: [f32; 4] = [0.5, 0.25, -1.0, 2.0];

fn note(key: &str, value: &str) -> Proto {
    Proto::default().bytes(1, key).bytes(2, value)
}

/// An ONNX node of the FX call `name = operator(arguments)`, which `module` makes.
fn call(onnx: &str, module: &str, fx: &str) -> Proto {
    let ((name, (operator, arguments)), target) = (
        fx.split_once(" = ").map(|it| (it.0, it.1.split_once('(').unwrap())).unwrap(),
        "torch.ops.aten",
    );
    let text = format!(
        "%{name} : [num_users=1] = call_function[target={target}.{operator}.default](args = ({arguments}, kwargs = {{}})"
    );
    let scopes = note("pkg.torch.onnx.name_scopes", &format!("['', '{module}', '{name}']"));
    node(onnx).bytes(9, note("pkg.torch.onnx.fx_node", &text)).bytes(9, scopes)
}

/// Adds the signature of these parameters and buffers, whose placeholders are `p_` or `b_` and the name.
fn dynamo(main: Proto, parameters: &str, buffers: &str) -> Result<Model> {
    let line = |prefix, kind, name: &str| {
        format!("{prefix}_{}: {kind} target='{name}'\n", name.replace('.', "_"))
    };
    let mut text = String::from("\n# inputs\nx: USER_INPUT\n");
    text.extend(parameters.split_whitespace().map(|name| line("p", "PARAMETER", name)));
    text.extend(buffers.split_whitespace().map(|name| line("b", "BUFFER", name)));
    torchscript(main.bytes(16, note("pkg.torch.export.ExportedProgram.graph_signature", &text)))
}

fn torchscript(main: Proto) -> Result<Model> {
    Model::from_bytes(model(20, main).bytes(2, "pytorch"))
}

fn folded(main: Proto, name: &str, values: &Array, sources: &str) -> Proto {
    let notes = Proto::default()
        .bytes(1, name)
        .bytes(4, note("pkg.onnxscript.optimizer.folded_from", sources));
    main.bytes(5, tensor(name, values)).bytes(13, notes)
}

fn training() -> Training {
    Training::new(Loss::squared_error(), Optimizer::adam(0.1)).clip_norm(0.5)
}

fn trainer(graph: &Graph, training: &Training) -> Result<Trainer> {
    Trainer::new(graph, training, &SessionOptions::new())
}

fn losses(trainer: &mut Trainer, x: &Array) -> Vec<f64> {
    let labels = floats(&[3, 2], &[1.0, 0.0, -1.0, 2.0, 0.5, 0.5]);
    Vec::from_iter((0..5).map(|_| trainer.step(&[("x", x), ("labels", &labels)]).unwrap().loss()))
}

/// Trains `model` and `module` alike, and then again from the saved model, which must read the same.
#[track_caller]
fn assert_trains_as(model: &Model, module: &Graph, x: &Array) -> Result<()> {
    let (folder, mut reference) = (tempfile::tempdir().unwrap(), trainer(module, &training())?);
    let (mut model, path) = (model.clone(), folder.path().join("saved.onnx"));
    for _ in 0..2 {
        let mut own = trainer(&model.graph(&Shapes::new())?, &training())?;
        let (found, wanted) = (losses(&mut own, x), losses(&mut reference, x));
        assert!(
            found.iter().zip(&wanted).all(|(x, y)| (x - y).abs() < 1e-5),
            "{found:?}\n{wanted:?}"
        );
        own.save_model(&model, &path)?;
        model = Model::load(&path)?;
        let weights = reference.trained_weights()?;
        reference = trainer(module, &training())?;
        weights.iter().try_for_each(|(name, values)| reference.write_weight(name, values))?;
    }
    Ok(())
}

fn rows() -> Array {
    floats(&[3, 2], &[1.0, 2.0, -0.5, 0.0, 0.25, -1.0])
}

/// `((x - mean)·a + a_bias)·b + b_bias) * heat + 2`, where both layers start alike.
fn two_equal_layers() -> Result<Graph> {
    let mut b = Builder::new();
    let (x, mean) = (b.input("x", DType::F32, [3, 2])?, b.constant(floats(&[2], &[0.0; 2]))?);
    let mut y = b.sub(x, mean)?;
    for layer in ["a", "b"] {
        let w = b.weight(layer, floats(&[2, 2], &A))?;
        let bias = b.weight(&format!("{layer}_bias"), floats(&[2], &[0.0; 2]))?;
        y = b.matmul(y, w).and_then(|product| b.add(product, bias))?;
    }
    let (heat, two) = (b.weight("heat", floats(&[], &[2.0]))?, b.scalar(DType::F32, 2)?);
    b.mul(y, heat).and_then(|y| b.add(y, two)).and_then(|y| b.output("y", y))?;
    b.finish()
}

/// The first bias is merged with a buffer, the second is dropped, and the weights and the scalars are merged.
fn two_equal_layers_from_dynamo() -> Result<Model> {
    let nodes = [
        call("sub = Sub(x, a.bias)", "", "sub = sub(%x, %b_mean)"),
        call("val_1 = MatMul(sub, val_0)", "a", "linear = linear(%sub, %p_a_weight, %p_a_bias)"),
        call("linear = Add(val_1, a.bias)", "a", "linear = linear(%sub, %p_a_weight, %p_a_bias)"),
        call("addmm = Gemm(linear, val_0)", "b", "addmm = addmm(%p_b_bias, %linear, %p_b_weight)"),
        call("mul = Mul(addmm, heat)", "", "mul = mul(%addmm, %p_heat)"),
        call("y = Add(mul, heat)", "", "y = add(%mul, 2.0)"),
    ];
    let main =
        graph(&[port("x", FLOAT, "3 2")], &nodes, "y").initialised("heat", &floats(&[], &[2.0]));
    let main = folded(
        main.initialised("a.bias", &floats(&[2], &[0.0; 2])),
        "val_0",
        &floats(&[2, 2], &A),
        "['a.weight']",
    );
    dynamo(main, "heat a.weight a.bias b.weight b.bias unused.weight", "mean")
}

#[test]
fn what_dynamo_merged_or_dropped_trains_apart_and_buffers_stay() -> Result<()> {
    assert_trains_as(&two_equal_layers_from_dynamo()?, &two_equal_layers()?, &rows())
}

#[test]
fn a_weight_answers_to_its_name_in_the_module() -> Result<()> {
    let graph = two_equal_layers_from_dynamo()?.graph(&Shapes::new())?;
    let trained = |training: Training| -> Result<String> {
        Ok(Vec::from_iter(trainer(&graph, &training)?.trained_names()).join(" "))
    };
    assert_eq!(trained(training().freeze("a.*"))?, "heat b.bias b.weight");
    assert_eq!(trained(training().train_only("*.weight").freeze("b.*"))?, "val_0");
    assert_eq!(trained(training().train_only("mean").train_only("he*"))?, "heat mean");
    Ok(())
}

/// A table of two rows that is also the head, and one row of another that is added at every position.
fn tied_table() -> Result<Graph> {
    let mut b = Builder::new();
    let (x, table) = (b.input("x", DType::I64, [3])?, b.weight("table", floats(&[2, 2], &A))?);
    let (rows, kind) = (b.gather(table, x, 0)?, b.weight("kind", floats(&[2], &[0.25, -0.5]))?);
    let (sum, head) = (b.add(rows, kind)?, b.transpose(table)?);
    b.matmul(sum, head).and_then(|y| b.output("y", y))?;
    b.finish()
}

#[test]
fn a_parameter_that_is_stored_more_than_once_trains_as_one() -> Result<()> {
    let (x, inputs) = (Array::from_vec(&[3], vec![1i64, 0, 1])?, [port("x", INT64, "3")]);
    let (table, head) = (floats(&[2, 2], &A), floats(&[2, 2], &A_TRANSPOSED));
    let nodes = [
        call(
            "embedding = Gather(head.weight, x)",
            "table",
            "embedding = embedding(%p_head_weight, %x)",
        ),
        call("add = Add(embedding, embedding_1)", "", "add = add(%embedding, %embedding_1)"),
        call("y = MatMul(add, val_0)", "head", "y = linear(%add, %p_head_weight)"),
    ];
    let main = folded(
        graph(&inputs, &nodes, "y").initialised("head.weight", &table),
        "val_0",
        &head,
        "['head.weight']",
    );
    let repeated = floats(&[3, 2], [[0.25, -0.5]; 3].as_flattened());
    let main = folded(main, "embedding_1", &repeated, "['kind.weight', 'zeros']");
    assert_trains_as(
        &dynamo(main, "table.weight kind.weight head.weight", "")?,
        &tied_table()?,
        &x,
    )?;

    let nodes = [
        node("rows = Gather(table.weight, x)").named("/table/Gather"),
        node("sum = Add(rows, kind.bias)").named("/kind/Add"),
        node("y = MatMul(sum, onnx::MatMul_8)").named("/head/MatMul"),
    ];
    let main = graph(&inputs, &nodes, "y")
        .initialised("table.weight", &table)
        .initialised("onnx::MatMul_8", &head);
    assert_trains_as(
        &torchscript(main.initialised("kind.bias", &floats(&[2], &[0.25, -0.5])))?,
        &tied_table()?,
        &x,
    )
}

/// As [`two_equal_layers`], where nothing says whether the matrices are tied or what `mean` and `heat` are.
fn two_equal_layers_from_torchscript() -> Result<Graph> {
    let nodes = [
        ("Identity_0", "a.bias = Identity(mean)"),
        ("Identity_1", "b.bias = Identity(mean)"),
        ("Identity_2", "onnx::MatMul_2 = Identity(onnx::MatMul_1)"),
        ("/Sub", "s = Sub(x, mean)"),
        ("/a/MatMul", "p = MatMul(s, onnx::MatMul_1)"),
        ("/a/Add", "h = Add(a.bias, p)"),
        ("/b/MatMul", "q = MatMul(h, onnx::MatMul_2)"),
        ("/b/Add", "z = Add(b.bias, q)"),
        ("/Mul", "m = Mul(z, heat)"),
        ("/Add", "y = Add(m, /Constant_output_0)"),
    ];
    let main =
        graph(&[port("x", FLOAT, "3 2")], &nodes.map(|(name, it)| node(it).named(name)), "y");
    let main = main
        .initialised("mean", &floats(&[2], &[0.0; 2]))
        .initialised("onnx::MatMul_1", &floats(&[2, 2], &A));
    let two = floats(&[], &[2.0]);
    torchscript(main.initialised("heat", &two).initialised("/Constant_output_0", &two))?
        .graph(&Shapes::new())
}

#[test]
fn what_the_file_cannot_settle_is_refused_until_the_user_does() -> Result<()> {
    let graph = two_equal_layers_from_torchscript()?;
    let error = trainer(&graph, &training()).unwrap_err();
    assert!(matches!(error, Error::UnsettledParameters { .. }));
    insta::assert_snapshot!(error);
    let settled = training().train_only("*").train_only("onnx::MatMul_2").freeze("mean");
    let [found, wanted] = [trainer(&graph, &settled)?, trainer(&two_equal_layers()?, &training())?]
        .map(|mut trainer| losses(&mut trainer, &rows()));
    assert!(found.iter().zip(&wanted).all(|(x, y)| (x - y).abs() < 1e-5), "{found:?}\n{wanted:?}");

    let nodes = [call("y = Mul(x, exp)", "", "y = mul(%mul, %exp)")];
    let main = folded(
        self::graph(&[port("x", FLOAT, "3 2")], &nodes, "y"),
        "exp",
        &floats(&[], &[3.0]),
        "['scale']",
    );
    let error =
        trainer(&dynamo(main, "scale gate", "")?.graph(&Shapes::new())?, &training()).unwrap_err();
    assert!(
        ["`exp`, from `scale`", "`gate`"].iter().all(|it| error.to_string().contains(it)),
        "{error}"
    );
    Ok(())
}

#[test]
fn the_padding_row_of_a_table_gets_no_gradient() -> Result<()> {
    let nodes =
        [call("y = Gather(table.weight, x)", "table", "y = embedding(%p_table_weight, %x, 1)")];
    let main = graph(&[port("x", INT64, "3")], &nodes, "y")
        .initialised("table.weight", &floats(&[2, 2], &A));
    let mut trainer =
        trainer(&dynamo(main, "table.weight", "")?.graph(&Shapes::new())?, &training())?;
    losses(&mut trainer, &Array::from_vec(&[3], vec![1i64, 0, 1])?);
    let table = trainer.read_weight("table.weight")?.to_f64();
    assert!(table[0] != 0.5 && table[2..] == [0.25, 2.0], "{table:?}");
    Ok(())
}

#[test]
fn a_detached_value_passes_no_gradient_whether_or_not_its_node_was_removed() -> Result<()> {
    let mut b = Builder::new();
    let (x, w) = (b.input("x", DType::F32, [3, 2])?, b.weight("w", floats(&[2, 2], &A))?);
    let product = b.matmul(x, w)?;
    b.detach(product).and_then(|it| b.mul(product, it)).and_then(|y| b.output("y", y))?;
    let (module, first) = (b.finish()?, || call("mm = MatMul(x, w)", "", "mm = mm(%x, %p_w)"));
    let last = |onnx| call(onnx, "", "y = mul(%mm, %detach)");
    let kept = call("detach = Identity(mm)", "", "detach = detach(%mm,)");
    for nodes in
        [vec![first(), last("y = Mul(mm, mm)")], vec![first(), kept, last("y = Mul(mm, detach)")]]
    {
        let main =
            graph(&[port("x", FLOAT, "3 2")], &nodes, "y").initialised("w", &floats(&[2, 2], &A));
        assert_trains_as(&dynamo(main, "w", "")?, &module, &rows())?;
    }
    Ok(())
}

#[test]
fn zeros_that_a_mask_may_have_made_need_a_flag_and_adapters_answer_to_their_names() -> Result<()> {
    let nodes = [
        ("/a/base_layer/MatMul", "p = MatMul(x, onnx::MatMul_1)"),
        ("/a/base_layer/Add", "h = Add(outer.a.base_layer.bias, p)"),
        ("/a/default/MatMul", "down = MatMul(x, onnx::MatMul_2)"),
        ("/a/default_1/MatMul", "up = MatMul(down, onnx::MatMul_3)"),
        ("/a/Add", "y = Add(h, up)"),
    ];
    let main =
        graph(&[port("x", FLOAT, "3 2")], &nodes.map(|(name, it)| node(it).named(name)), "y")
            .initialised("outer.a.base_layer.bias", &floats(&[2], &[1.0, 2.0]))
            .initialised("onnx::MatMul_1", &floats(&[2, 2], &[0.0, 1.0, 2.0, 0.0]))
            .initialised("onnx::MatMul_2", &floats(&[2, 2], &A))
            .initialised("onnx::MatMul_3", &floats(&[2, 2], &[0.0; 4]));
    let graph = torchscript(main)?.graph(&Shapes::new())?;
    let trained = |training| {
        trainer(&graph, &training).map(|it| Vec::from_iter(it.trained_names()).join(" "))
    };
    assert!(
        trained(training()).unwrap_err().to_string().contains("may have made: `onnx::MatMul_1`\n")
    );
    assert_eq!(trained(training().keep_pruned("base_layer.weight"))?.split(' ').count(), 4);
    assert_eq!(trained(training().train_only("outer.a.lora_B.default.weight"))?, "onnx::MatMul_3");
    assert_eq!(trained(training().train_only("lora_A"))?, "onnx::MatMul_2");
    Ok(())
}
